#include "kernels/wgmma/kernel.cuh"

namespace qk::cuda::wgmma {

std::vector<Instantiation<Args>> int8_kernels() { return instantiate<Family, Int8>(); }

}  // namespace qk::cuda::wgmma
