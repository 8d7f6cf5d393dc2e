#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>

namespace fastgen {

template <class Body>
void without_gil(Body&& body) {
  std::exception_ptr error;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    body();
  } catch (...) {
    error = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // The interpreter is exiting and ends this daemon thread. Unwinding further would release
    // Python objects without the GIL, so the thread waits for the process to end.
    for (;;) pause();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace fastgen
