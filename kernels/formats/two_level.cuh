// A lane's two-level scales of one tile, in registers. TwoLevelShape says how they lie. Each value
// is for the lane's even row (x) and its odd row (y), and exact. It runs on any processor.
#pragma once

#include "kernels/formats/tile_layout.h"
#include "kernels/ptx/bits.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

template <typename Format>
class TwoLevelScales {
  static constexpr int kBits = Format::kTraits.two_level.bits;
  static constexpr bool kHasOffsets = Format::kTraits.two_level.has_offsets;
  static constexpr TwoLevelShape kShape{Format::kTraits.two_level, Format::kTraits.bits};

 public:
  TwoLevelScales() = default;

  QK_HOST_DEVICE TwoLevelScales(const uint8_t *record, int tile, uint32_t pair) {
    constexpr uint32_t kTailsAt = kShape.word_at(0, 0, kShape.head_words);
    load<0, kShape.head_words>(record, (tile & (kShape.tiles - 1)) * kRowPairs + pair);
    load<kShape.head_words, kShape.tail_words>(record + kTailsAt, pair);
  }

  // The span need not be a constant.
  [[nodiscard]] QK_HOST_DEVICE float2 scales(int span) const {
    if constexpr (kHasOffsets || kHalfBits == kShape.plane_bits) {
      return scaled(half<0>() >> 2 * kBits * span, words_[kShape.field_words]);
    } else {
      constexpr int kHalfSpans = kHalfBits / (2 * kBits);
      return scaled((span < kHalfSpans ? half<0>() : half<1>()) >> 2 * kBits * (span % kHalfSpans),
                    words_[kShape.field_words]);
    }
  }

  [[nodiscard]] QK_HOST_DEVICE float2 offsets(int span) const {
    return scaled(half<1>() >> 2 * kBits * span, words_[kShape.field_words + 1]);
  }

 private:
  // The fields are read as two halves, since one instruction shifts 64 bits. Offsets are the
  // second.
  static constexpr int kHalfBits =
      kShape.plane_bits <= 64 ? kShape.plane_bits : kShape.plane_bits / 2;

  template <int kHalf>
  [[nodiscard]] QK_HOST_DEVICE uint64_t half() const {
    constexpr int kFirst = kHalf * kHalfBits;
    return (words_[kFirst / 32] | uint64_t{words_[kFirst / 32 + 1]} << 32) >> kFirst % 32;
  }

  template <int kFirst, int kWords>
  QK_HOST_DEVICE void load(const uint8_t *pieces, uint32_t pair) {
    if constexpr (kWords > 0) {
      using Piece =
          std::conditional_t<kWords == 4, uint4, std::conditional_t<kWords == 2, uint2, uint32_t>>;
      static_assert(sizeof(Piece) == 4 * kWords);
      const Piece piece = reinterpret_cast<const Piece *>(pieces)[pair];
      memcpy(&words_[kFirst], &piece, sizeof piece);
    }
  }

  // A field is lifted into the mantissa of 256, and one FMA takes that away again and multiplies.
  // With so small a constant, its product with a float16 is exact.
  static QK_HOST_DEVICE float2 scaled(uint64_t fields, Pair supers) {
    constexpr int kOnesBit = 15;
    constexpr uint32_t kSign = kHasOffsets ? 0 : 1 << (kBits - 1);
    constexpr uint32_t kLifted0 = (127 + 23 - kOnesBit) << 23 | kSign << kOnesBit;
    const auto times = [=](int shift, float super) {
      const uint32_t lifted =
          splice(static_cast<uint32_t>(fields) << shift, ((1 << kBits) - 1) << kOnesBit, kLifted0);
      return fmaf(bit_cast<float>(lifted), super, -bit_cast<float>(kLifted0) * super);
    };
    const float2 wide = __half22float2(bit_cast<__half2>(supers));
    return {times(kOnesBit, wide.x), times(kOnesBit - kBits, wide.y)};
  }

  uint32_t words_[kShape.head_words + kShape.tail_words];
};

}  // namespace qk::cuda
