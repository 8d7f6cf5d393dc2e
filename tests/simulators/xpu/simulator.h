// What simulated kernels call. C++11, as they are.
//
// Each core is a fiber whose stack is its local memory. Shared variables are statics. A global
// address is a host address with a bit set, which only copies remove. Kernels are compiled with the
// thread sanitizer's instrumentation, and hooks.cc takes the place of its run time, so every load
// and store is checked. The first fault ends the launch with a std::runtime_error.
#pragma once

namespace simulator {

typedef decltype(sizeof 0) Size;

int core_id();
int core_num();
int cluster_id();
int cluster_num();
void sync_cluster();
void fence(bool local, bool shared);

// The data moves at the next fence. `room` is what is left of the local variable, if that is known.
void start_copy(const void* global, const void* local, int bytes, Size room, bool inward);

struct Vector {
  float lanes[16];
};
Vector load_vector(const float* source);
int lanes_above(float scalar, Vector vector, bool or_equal);

unsigned atomicadd(unsigned* word, unsigned value);
unsigned atomicor(unsigned* word, unsigned value);

// Each core calls body() with its own copy of the closure.
void run_grid(const char* name, int clusters, int cores, void (*body)(const void* closure),
              const void* closure, Size closure_bytes);

template <class Closure>
void call_closure(const void* closure) {
  (*static_cast<const Closure*>(closure))();
}

template <class... Parameters, class... Args>
int launch(const char* name, void (*kernel)(Parameters...), int clusters, int cores, Args... args) {
  const auto closure = [=] { kernel(args...); };
  run_grid(name, clusters, cores, &call_closure<decltype(closure)>, &closure, sizeof closure);
  return 0;
}

}  // namespace simulator
