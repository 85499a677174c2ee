#include "kernels/decode.cuh"

namespace qk::cuda {

template <>
std::span<const DecodeKernel> decode_kernels<Codec::kInt8>() {
  return instantiate_decode<Int8>();
}

}  // namespace qk::cuda
