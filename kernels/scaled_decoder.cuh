// Decodes a span to operands that include its scale and offset, since with many rows of x there are
// no registers for a second set of sums to scale.
//
// The zero point is subtracted first and exactly, so a weight is rounded only relative to its own
// size. Its row's gain keeps it within float16's range; the sums are divided by that at the end.
#pragma once

#include "kernels/record.cuh"

namespace qk::cuda {

template <typename Config>
class ScaledDecoder {
  using Codec = typename Config::Codec;
  using Half = typename Config::Half;

 public:
  __device__ ScaledDecoder(const Product &product, const LanePlaces &places, int strip, int lane) {
    const uint8_t *entry = product.payload + product.layout.table_entry_at(strip);
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      const LaneRecord record(places, entry);
      record.set_zeros(integers_, 0);
      row_values_ = record.scales(0);
    } else {
      row_values_ = reinterpret_cast<const float2 *>(entry)[lane / 4];
    }
  }

  // What the finished sums of the lane's two rows are to be multiplied by.
  [[nodiscard]] __device__ float2 row_factors() const {
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      return row_values_;
    } else {
      return {reciprocal_of_power(row_values_.x), reciprocal_of_power(row_values_.y)};
    }
  }

  __device__ void start_span(const TileLayout &layout, const LaneRecord &record, int span) {
    const float2 gains = row_values_;
    float2 scales = record.scales(span);
    scales = {scales.x * gains.x, scales.y * gains.y};
    scales_[0] = narrow<Half>(scales.x, scales.x);
    scales_[1] = narrow<Half>(scales.y, scales.y);
    if (Config::kMode == ScaleMode::kGeneral && layout.has_offsets()) {
      const uint32_t zeros = layout.has_zeros ? record.zeros(span) : middle_zeros(Codec::kBits);
      const float2 offsets = record.offsets(span);
      integers_ = Decoder<Codec, Half>(centre(0, zeros & 0xff, scales.x, offsets.x * gains.x) |
                                       centre(1, zeros >> 8, scales.y, offsets.y * gains.y) << 8);
    } else {
      record.set_zeros(integers_, span);
    }
  }

  [[nodiscard]] __device__ Fragment decode(const LaneCodes<Codec> &codes, int step) const {
    Fragment fragment = integers_.decode(codes, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto integers = bit_cast<Half2<Half>>(fragment.pairs[i]);
      const auto scale = bit_cast<Half2<Half>>(scales_[i % 2]);
      if constexpr (Config::kMode == ScaleMode::kTile) {
        fragment.pairs[i] = bit_cast<Pair>(__hmul2(integers, scale));
      } else if constexpr (Config::kMode == ScaleMode::kGeneral) {
        const auto offset = bit_cast<Half2<Half>>(offsets_[i % 2]);
        fragment.pairs[i] = bit_cast<Pair>(__hfma2(integers, scale, offset));
      }
    }
    return fragment;
  }

 private:
  // Moves the zero point to the code whose weight is nearest 0, and keeps what is left of the
  // offset. Otherwise a small weight could be the difference of two large rounded terms.
  __device__ uint32_t centre(int row, uint32_t zero, float scale, float offset) {
    constexpr float kTopCode = (1 << Codec::kBits) - 1;
    const auto from = static_cast<float>(zero);
    const float to = fminf(fmaxf(rintf(from - __fdividef(offset, scale)), 0), kTopCode);  // NaN: 0
    const float rest = fmaf(to - from, scale, offset);
    offsets_[row] = narrow<Half>(rest, rest);
    return static_cast<uint32_t>(to);
  }

  static __device__ float reciprocal_of_power(float power_of_two) {
    return bit_cast<float>(2 * bit_cast<uint32_t>(1.0F) - bit_cast<uint32_t>(power_of_two));
  }

  Decoder<Codec, Half> integers_;
  float2 row_values_;  // from the table: scales per channel, else gains
  Pair scales_[2] = {};
  Pair offsets_[2] = {};
};

}  // namespace qk::cuda
