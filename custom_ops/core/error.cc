#include "core/error.h"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace fastgen {

void fail(const char* op, const char* format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw std::invalid_argument(std::string(op) + ": " + message);
}

}  // namespace fastgen
