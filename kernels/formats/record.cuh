// The GPU's one reader of scales: a lane's view of a record, and of the table. Each value is for
// the lane's even row (x) and its odd row (y).
#pragma once

#include "kernels/formats/decoder.cuh"
#include "kernels/formats/two_level.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

// Where a lane's two rows lie in a record's first span.
struct LanePlaces {
  const TileLayout &layout;
  uint32_t scales_at;
  uint32_t pair;

  // By a whole warp. The rows are 2 * `row_pair` and the next.
  __device__ LanePlaces(const TileLayout &tiles, int row_pair)
      : layout(tiles),
        scales_at(kept(row_pair * layout.spans * layout.scale_pairs.bytes)),
        pair(kept(row_pair)) {}
};

template <typename Format>
class LaneRecord {
  static constexpr bool kHasByteScales = Format::kTraits.has_byte_scales;
  static constexpr TwoLevel kTwoLevel = Format::kTraits.two_level;

 public:
  // `tile` counts along the strip. Only two-level scales depend on it.
  __device__ LaneRecord(const LanePlaces &places, const uint8_t *record, int tile = 0)
      : places_(places), record_(record), tile_(tile) {}

  // With any super-scales, but without the row factors.
  [[nodiscard]] __device__ float2 scales(int span) const {
    if constexpr (kTwoLevel.exists()) {
      if (layout().scales.has_super_scales) {
        return two_level().scales(span);
      }
    }
    return one_level_scales(span);
  }

  // These four are quicker, where the kind of scales is known.
  [[nodiscard]] __device__ float2 one_level_scales(int span) const {
    if (kHasByteScales && layout().scales.is_in_bytes()) {
      return byte_scales(span);
    }
    return floats(record_ + places_.scales_at, layout().scale_pairs, span);
  }

  [[nodiscard]] __device__ float2 byte_scales(int span) const {
    return widen_bytes(reinterpret_cast<const uint16_t *>(record_ + places_.scales_at)[span],
                       layout().scale_bytes);
  }

  // Of 16 bits.
  [[nodiscard]] __device__ float2 narrow_scales(int span) const {
    return widen(reinterpret_cast<const Pair *>(record_ + places_.scales_at)[span],
                 layout().scales.type);
  }

  [[nodiscard]] __device__ TwoLevelScales<Format> two_level() const {
    return {record_, tile_, places_.pair};
  }

  // Only for weights that have some.
  [[nodiscard]] __device__ float2 offsets(int span) const {
    if constexpr (kTwoLevel.has_offsets) {
      if (layout().scales.has_super_scales) {
        return two_level().offsets(span);
      }
    }
    return floats(record_ + layout().plane_at[kOffsets], layout().offset_pairs, entry(span));
  }

  // As a decoder takes them, if layout.has_zeros.
  [[nodiscard]] __device__ uint32_t zeros(int span) const {
    const auto *plane = reinterpret_cast<const uint16_t *>(record_ + layout().plane_at[kZeros]);
    return layout().scales.has_zeros ? plane[entry(span)] : 0;
  }

  // A decoder starts with the zero points of weights that have none.
  template <typename Decoder>
  __device__ void set_zeros(Decoder &decoder, int span) const {
    if constexpr (Format::kTraits.has_zero_point) {
      if (layout().has_zeros) {
        decoder.set_zeros(zeros(span));
      }
    }
  }

 private:
  [[nodiscard]] __device__ const TileLayout &layout() const { return places_.layout; }
  [[nodiscard]] __device__ uint32_t entry(int span) const {
    return places_.pair * layout().spans + span;
  }

  static __device__ float2 floats(const uint8_t *pairs, const PairFormat &format, uint32_t index) {
    const uint8_t *at = pairs + index * format.bytes;
    const uint32_t first = *reinterpret_cast<const uint32_t *>(at);
    const uint32_t second = *reinterpret_cast<const uint32_t *>(at + format.second_word_at);
    const float2 wide = {bit_cast<float>(first * format.first_multiplier),
                         bit_cast<float>(second & format.second_mask)};
    return format.is_float16 != 0 ? float2{__low2float(bit_cast<__half2>(first)),
                                           __high2float(bit_cast<__half2>(second))}
                                  : wide;
  }

  // No scale is a NaN.
  static __device__ float2 widen_bytes(uint32_t pair, const ByteFormat &format) {
    const uint32_t twice = __byte_perm(pair, 0, 0x1100);
    const Pair halves =
        (twice & format.sign_mask) | (twice >> format.shift & format.magnitude_mask);
    return times(widen(__vmaxu2(halves, format.least), DType::kBFloat16),
                 {format.factor, format.factor});
  }

  const LanePlaces &places_;
  const uint8_t *record_;
  int tile_;
};

// TileLayout::shared_record_step(), which costs nothing in kernels that never meet paired tiles.
template <typename Config>
__device__ __forceinline__ int64_t shared_record_step(const TileLayout &layout, uint32_t tile) {
  constexpr TwoLevel kKind = Config::Format::kTraits.two_level;
  if constexpr (Config::kMode == ScaleMode::kGeneral && kKind.exists()) {
    if constexpr (TwoLevelShape(kKind, Config::kBits).tiles > 1) {
      return layout.shared_record_step(tile);
    }
  }
  return 0;
}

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
