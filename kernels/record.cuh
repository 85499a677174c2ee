// A lane's view of one tile's scales, offsets and zero points, in shared memory.
#pragma once

#include "kernels/codecs.cuh"
#include "kernels/tile_layout.h"

namespace qk::cuda {

// Each value is for the lane's upper row (x) and its lower row (y).
class LaneRecord {
 public:
  __device__ LaneRecord(const TileLayout &layout, const uint8_t *record, int lane)
      : layout_(layout), record_(record), row_pair_(lane / 4) {}

  [[nodiscard]] __device__ float2 scales(int span) const {
    return floats(record_, layout_.scale_type, span);
  }

  [[nodiscard]] __device__ float2 offsets(int span) const {
    return floats(record_ + layout_.offsets_in_record, layout_.offset_type, span);
  }

  template <typename Codec, typename Half>
  [[nodiscard]] __device__ Decoder<Codec, Half> decoder(int span) const {
    const auto *zeros = reinterpret_cast<const uint16_t *>(record_ + layout_.zeros_in_record);
    return Decoder<Codec, Half>(layout_.has_zeros ? zeros[index(span)]
                                                  : Decoder<Codec, Half>::kMiddleZeros);
  }

 private:
  [[nodiscard]] __device__ int index(int span) const { return span * (kStripRows / 2) + row_pair_; }

  [[nodiscard]] __device__ float2 floats(const uint8_t *values, DType type, int span) const {
    if (type == DType::kFloat32) {
      return reinterpret_cast<const float2 *>(values)[index(span)];
    }
    const Pair pair = reinterpret_cast<const Pair *>(values)[index(span)];
    return type == DType::kFloat16 ? __half22float2(bit_cast<__half2>(pair))
                                   : __bfloat1622float2(bit_cast<__nv_bfloat162>(pair));
  }

  const TileLayout &layout_;
  const uint8_t *record_;
  int row_pair_;
};

}  // namespace qk::cuda
