// The GPU's one reader of scales: a lane's view of a record, and of the table. Each value is for
// the lane's even row (x) and its odd row (y).
#pragma once

#include "kernels/formats/decoder.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

// Where a lane's two rows lie in a record's first span.
struct LanePlaces {
  const TileLayout &layout;
  uint32_t scales_at;
  uint32_t zeros_at;

  // By a whole warp. The rows are 2 * `pair` and the next.
  __device__ LanePlaces(const TileLayout &tiles, int pair)
      : layout(tiles),
        scales_at(kept(pair * layout.scale_pairs.bytes)),
        zeros_at(kept(layout.plane_at[kZeros] + pair * 2)) {}
};

template <typename Format>
class LaneRecord {
  static constexpr bool kHasByteScales = Format::kTraits.has_byte_scales;

 public:
  __device__ LaneRecord(const LanePlaces &places, const uint8_t *record)
      : places_(places), record_(record) {}

  // With any super-scales, but without the row factors.
  [[nodiscard]] __device__ float2 scales(int span) const {
    if (kHasByteScales && layout().scales.is_in_bytes()) {
      return bytes(kScales, kSuperScales, span);
    }
    return floats(record_ + places_.scales_at, layout().scale_pairs, span);
  }

  // Quicker, for 16-bit scales.
  [[nodiscard]] __device__ float2 narrow_scales(int span) const {
    const uint8_t *at = record_ + places_.scales_at + span * kStripRows * 2;
    return widen(*reinterpret_cast<const Pair *>(at), layout().scales.type);
  }

  // These two only for weights that have some.
  [[nodiscard]] __device__ float2 offsets(int span) const {
    if (kHasByteScales && layout().scales.is_in_bytes()) {
      return bytes(kOffsets, kSuperOffsets, span);
    }
    const uint32_t at = layout().plane_at[kOffsets] + even_row() / 2 * layout().offset_pairs.bytes;
    return floats(record_ + at, layout().offset_pairs, span);
  }

  // As a decoder takes them.
  [[nodiscard]] __device__ uint32_t zeros(int span) const {
    return *reinterpret_cast<const uint16_t *>(record_ + places_.zeros_at + span * kStripRows);
  }

  // A decoder starts with the zero points of weights that have none.
  template <typename Decoder>
  __device__ void set_zeros(Decoder &decoder, int span) const {
    if constexpr (Format::kTraits.has_zero_point) {
      if (layout().scales.has_zeros) {
        decoder.set_zeros(zeros(span));
      }
    }
  }

 private:
  [[nodiscard]] __device__ const TileLayout &layout() const { return places_.layout; }
  [[nodiscard]] __device__ uint32_t even_row() const {
    return places_.zeros_at - layout().plane_at[kZeros];
  }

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

  [[nodiscard]] __device__ float2 bytes(Plane plane, Plane supers, int span) const {
    const uint32_t pair = *reinterpret_cast<const uint16_t *>(record_ + layout().plane_at[plane] +
                                                              span * kStripRows + even_row());
    const float2 values = widen_bytes(pair, layout().scales.type_of(plane));
    if (!layout().scales.has_super_scales) {
      return values;
    }
    const uint32_t index = (span >> layout().super_shift) * kStripRows + even_row();
    const uint8_t *at = record_ + layout().plane_at[supers] + 2 * index;
    return times(values, widen(*reinterpret_cast<const Pair *>(at), DType::kFloat16));
  }

  // No scale is a NaN.
  static __device__ float2 widen_bytes(uint32_t pair, DType type) {
    const uint32_t high = __byte_perm(pair, 0, 0x1404);  // each at the top of a half
    if (type == DType::kFloat8E4M3) {
      const Pair halves = (high & both(0x8000)) | (high >> 1 & both(0x3f80));
      return times(widen(halves, DType::kFloat16), {0x1p8F, 0x1p8F});
    }
    if (type == DType::kFloat8E8M0) {
      return widen(__vmaxu2(high >> 1, both(0x0040)), DType::kBFloat16);
    }
    return {static_cast<float>(static_cast<int8_t>(pair)),
            static_cast<float>(static_cast<int8_t>(pair >> 8))};
  }

  const LanePlaces &places_;
  const uint8_t *record_;
};

// These two read the payload's table, for an even row and the next.
__device__ __forceinline__ float2 row_gains(const TileLayout &layout, const uint8_t *payload,
                                            int64_t row) {
  return *reinterpret_cast<const float2 *>(payload + layout.gain_at(row));
}

template <typename Format>
__device__ __forceinline__ float2 row_factors(const TileLayout &layout, const uint8_t *payload,
                                              int64_t row) {
  if constexpr (Format::kTraits.has_byte_scales) {
    if (layout.scales.has_row_factors) {
      return *reinterpret_cast<const float2 *>(payload + layout.row_factor_at(row));
    }
  }
  return {1, 1};
}

}  // namespace qk::cuda
