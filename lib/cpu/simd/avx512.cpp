#include "lib/cpu/simd/avx512.h"

#include "lib/cpu/simd/round_x.h"

#ifdef __x86_64__

namespace qk::cpu {

constinit const KernelSet kAvx512Kernels = make_kernel_set<Avx512>(
    "avx512", [](const SliceProduct &product) { kAvx2Kernels.int8(product); }, &avx2_round_x);
constinit const KernelSet kAvx512VnniKernels =
    make_kernel_set<Avx512>("avx512-vnni", &int8_kernel<Avx512, Avx512VnniDot>, &avx2_round_x);

}  // namespace qk::cpu

#endif
