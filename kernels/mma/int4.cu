#include "kernels/mma/kernel.cuh"

namespace qk::cuda::mma {

std::vector<Instantiation<Args>> int4_kernels() { return instantiate<Family, Int4>(); }

}  // namespace qk::cuda::mma
