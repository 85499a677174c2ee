#include "lib/cpu/simd/portable.h"

const qk::cpu::KernelSet &qk::cpu::portable_kernels() { return kKernelSet<Portable>; }
