#include "kernels/mma/kernel.cuh"

namespace qk::cuda::mma {

std::vector<Instantiation<Args>> int4_kernels() { return Family::kernels<Int4>(); }

}  // namespace qk::cuda::mma
