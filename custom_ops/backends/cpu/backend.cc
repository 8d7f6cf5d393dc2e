// Registers a back end per instruction set, and makes the widest that this CPU has the default.
#include "core/backend.h"

#include <cstdlib>

#include "backends/cpu/simd/float_mode.h"
#include "backends/cpu/tables.h"

namespace fastgen::cpu {
namespace {

struct InstructionSet {
  std::string name;
  KernelTable table;
  bool supported;
};

// Narrowest first.
std::vector<InstructionSet> instruction_sets() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return {{"baseline", baseline::kTable, true},
          {"avx2", avx2::kTable, has_avx2},
          {"avx512", avx512::kTable, has_avx512}};
#else
  return {{"baseline", baseline::kTable, true}};
#endif
}

bool register_instruction_sets() {
  const char* const setting = std::getenv("FASTGEN_CPU_ISA");
  const std::string forced = setting ? setting : "";
  std::string usable;
  bool honoured = forced.empty();
  for (const InstructionSet& set : instruction_sets()) {
    const bool chosen = set.supported && (forced.empty() || forced == set.name);
    const std::string unavailable = set.supported ? "" : "this CPU lacks " + set.name;
    register_backend({"cpu-" + set.name, Device::kCpu, set.table, unavailable}, chosen);
    if (set.supported) usable += (usable.empty() ? "" : ", ") + set.name;
    honoured = honoured || chosen;
  }
  if (!honoured) {
    const std::string reason =
        "FASTGEN_CPU_ISA must be one that this CPU has (" + usable + "), got '" + forced + "'";
    register_backend({"cpu", Device::kCpu, {}, reason}, true);
  }
  return true;
}

[[maybe_unused]] const bool registered = register_instruction_sets();

}  // namespace

void run_kernel(void (*kernel)(const void*), const void* op) {
  [[maybe_unused]] const StandardFloatMode mode;
  kernel(op);
}

}  // namespace fastgen::cpu
