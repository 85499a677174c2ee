#include "kernels/decode.cuh"

namespace qk::cuda {

template <>
std::span<const DecodeKernel> decode_kernels<Codec::kInt4>() {
  return instantiate_decode<Int4>();
}

}  // namespace qk::cuda
