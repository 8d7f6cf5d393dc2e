#pragma once

#include <Python.h>

#include <exception>

namespace fastgen {

// The GIL is not taken back in a destructor: at interpreter exit that call unwinds a daemon thread,
// which from a destructor would abort the process.
template <class Body>
void without_gil(Body&& body) {
  std::exception_ptr error;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    body();
  } catch (...) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (error) std::rethrow_exception(error);
}

}  // namespace fastgen
