#include "lib/cpu/instructions.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "lib/cpu/kernel_set.h"

namespace qk::cpu {
namespace {

#ifdef __x86_64__

struct Leaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;

  Leaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
};

// Older versions of Clang can ask for neither F16C nor AVX-VNNI by name.
const KernelSet *x86_kernels(Instructions instructions) {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                               (Leaf(1, 0).ecx & bit_F16C) != 0;
  static const bool has_avx_vnni = has_avx2 && (Leaf(7, 1).eax & bit_AVXVNNI) != 0;
  const bool has_avx512 =
      has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
  switch (instructions) {
    case Instructions::kAvx2:
      return has_avx2 ? &kAvx2Kernels : nullptr;
    case Instructions::kAvxVnni:
      return has_avx_vnni ? &kAvxVnniKernels : nullptr;
    case Instructions::kAvx512:
      return has_avx512 ? &kAvx512Kernels : nullptr;
    default:
      return has_avx512 && __builtin_cpu_supports("avx512vnni") ? &kAvx512VnniKernels : nullptr;
  }
}

#else

const KernelSet *x86_kernels(Instructions /*instructions*/) { return nullptr; }

#endif

}  // namespace

const KernelSet *kernels_for(Instructions instructions) {
  if (instructions != Instructions::kBest) {
    return instructions == Instructions::kPortable ? &kPortableKernels : x86_kernels(instructions);
  }
  for (const Instructions each : {Instructions::kAvx512Vnni, Instructions::kAvx512,
                                  Instructions::kAvxVnni, Instructions::kAvx2}) {
    if (const KernelSet *kernels = x86_kernels(each)) {
      return kernels;
    }
  }
  return &kPortableKernels;
}

}  // namespace qk::cpu
