#include "kernels/mma/kernel.cuh"

namespace qk::cuda::mma {

std::vector<Instantiation<Args>> int8_kernels() { return instantiate<Family, Int8>(); }

}  // namespace qk::cuda::mma
