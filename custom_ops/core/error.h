#pragma once

namespace fastgen {

// Throws std::invalid_argument with "<op>: <message>". It takes a printf format so that callers
// need no std::string, which per-ISA files must not instantiate.
[[noreturn]] void fail(const char* op, const char* format, ...)
    __attribute__((format(printf, 2, 3)));

}  // namespace fastgen
