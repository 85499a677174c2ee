// A lane's view of one record of scales, offsets and zero points.
#pragma once

#include "kernels/formats/decoders.cuh"
#include "kernels/formats/tile_layout.h"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

// Where a lane's two rows lie in a record's first span.
struct LanePlaces {
  const TileLayout &layout;
  uint32_t scales_at;
  uint32_t zeros_at;

  // By a whole warp.
  __device__ LanePlaces(const TileLayout &tiles, int lane)
      : layout(tiles),
        scales_at(kept(lane / 4 * layout.scale_pairs.bytes)),
        zeros_at(kept(layout.zeros_in_record + lane / 4 * 2)) {}
};

// Each value is for the lane's even row (x) and its odd row (y).
class LaneRecord {
 public:
  __device__ LaneRecord(const LanePlaces &places, const uint8_t *record)
      : places_(places), record_(record) {}

  [[nodiscard]] __device__ float2 scales(int span) const {
    return floats(record_ + places_.scales_at, places_.layout.scale_pairs, span);
  }

  // Quicker, for 16-bit scales.
  [[nodiscard]] __device__ float2 narrow_scales(int span) const {
    const uint8_t *at = record_ + places_.scales_at + span * kStripRows * 2;
    return widen(*reinterpret_cast<const Pair *>(at), places_.layout.scale_type);
  }

  [[nodiscard]] __device__ float2 offsets(int span) const {
    const TileLayout &layout = places_.layout;
    const uint32_t row = places_.zeros_at - layout.zeros_in_record;
    const uint32_t at = layout.offsets_in_record + row / 2 * layout.offset_pairs.bytes;
    return floats(record_ + at, layout.offset_pairs, span);
  }

  // As Decoder takes them. Only for weights that have some.
  [[nodiscard]] __device__ uint32_t zeros(int span) const {
    return *reinterpret_cast<const uint16_t *>(record_ + places_.zeros_at + span * kStripRows);
  }

  // A decoder starts with the zero points of weights that have none.
  template <typename Decoder>
  __device__ void set_zeros(Decoder &decoder, int span) const {
    if constexpr (requires { decoder.set_zeros(0); }) {
      if (places_.layout.has_zeros) {
        decoder.set_zeros(zeros(span));
      }
    }
  }

 private:
  static __device__ float2 floats(const uint8_t *first_span, const PairFormat &format, int span) {
    const uint8_t *at = first_span + span * (kStripRows / 2) * format.bytes;
    const uint32_t first = *reinterpret_cast<const uint32_t *>(at);
    const uint32_t second = *reinterpret_cast<const uint32_t *>(at + format.second_word_at);
    const float2 wide = {bit_cast<float>(first * format.first_multiplier),
                         bit_cast<float>(second & format.second_mask)};
    return format.is_float16 != 0 ? float2{__low2float(bit_cast<__half2>(first)),
                                           __high2float(bit_cast<__half2>(second))}
                                  : wide;
  }

  const LanePlaces &places_;
  const uint8_t *record_;
};

}  // namespace qk::cuda
