#include "lib/cpu/simd/portable.h"

constinit const qk::cpu::KernelSet qk::cpu::kPortableKernels =
    make_kernel_set<Portable>("portable");
