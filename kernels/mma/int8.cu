#include "kernels/mma/kernel.cuh"

namespace qk::cuda::mma {

std::vector<Instantiation<Args>> int8_kernels() { return Family::kernels<Int8>(); }

}  // namespace qk::cuda::mma
