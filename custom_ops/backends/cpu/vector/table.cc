#include "backends/cpu/scalar/kernels.h"
#include "backends/cpu/tables.h"
#include "backends/cpu/vector/kernels.h"

namespace fastgen::cpu::FASTGEN_ISA {

using scalar::run;

namespace {

template <class Op>
void entry(const void* op, const Context&) {
  run_kernel([](const void* erased) { run(*static_cast<const Op*>(erased)); }, op);
}

template <class... Ops>
constexpr Kernel kKernels[] = {{Ops::kName, &entry<Ops>}...};

template <class... Ops>
constexpr KernelTable table_of(OpList<Ops...>) {
  return {kKernels<Ops...>, sizeof...(Ops)};
}

}  // namespace

constexpr KernelTable kTable = table_of(AllOps{});

}  // namespace fastgen::cpu::FASTGEN_ISA
