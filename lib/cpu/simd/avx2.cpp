#include "lib/cpu/simd/avx2.h"

#ifdef __x86_64__

#include <cpuid.h>

const qk::cpu::KernelSet *qk::cpu::avx2_kernels() {
  // Older versions of Clang cannot ask for F16C by name.
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool supported =
      has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return supported ? &kKernelSet<Avx2> : nullptr;
}

#else

const qk::cpu::KernelSet *qk::cpu::avx2_kernels() { return nullptr; }

#endif
