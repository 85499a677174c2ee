#include "kernels/wgmma/kernel.cuh"

namespace qk::cuda::wgmma {

std::vector<Instantiation<Args>> int4_kernels() { return instantiate<Family, Int4>(); }

}  // namespace qk::cuda::wgmma
