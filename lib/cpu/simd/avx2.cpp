#include "lib/cpu/simd/avx2.h"

#include "lib/cpu/simd/round_x.h"

#ifdef __x86_64__

namespace qk::cpu {

constinit const KernelSet kAvx2Kernels =
    make_kernel_set<Avx2>("avx2", &int8_kernel<Avx2, Avx2Dot>, &avx2_round_x);
constinit const KernelSet kAvxVnniKernels =
    make_kernel_set<Avx2>("avx-vnni", &int8_kernel<Avx2, AvxVnniDot>, &avx2_round_x);

}  // namespace qk::cpu

#endif
