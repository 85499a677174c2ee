#include "kernels/wgmma/kernel.cuh"

namespace qk::cuda::wgmma {

std::vector<Instantiation<Args>> int8_kernels() { return Family::kernels<Int8>(); }

}  // namespace qk::cuda::wgmma
