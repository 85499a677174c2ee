// Integers: code - zero, which is exact in 16 bits.
#pragma once

#include "kernels/formats/lift.cuh"

namespace qk::cuda {

template <typename Format, typename Half, ColumnOrder kOrder>
  requires(Format::kTraits.has_zero_point)
class Decoder<Format, Half, kOrder> {
  using Slots = Storage<Format>;
  static constexpr int kBits = Format::kTraits.bits;

 public:
  static constexpr float kUnit = 1 << kHeadroom<Half>;
  static constexpr uint32_t kDefaultZeros = Format::kTraits.default_zero() * 0x0101U;

  QK_HOST_DEVICE Decoder() { set_zeros(kDefaultZeros); }

  // The zero points of the lane's two rows, in the low and the high byte.
  QK_HOST_DEVICE void set_zeros(uint32_t zeros) {
    // As codes in slots 0 and 1.
    const uint32_t word = both((zeros | zeros >> (8 - Slots::kSlotBits)) << Slots::kLowBit);
    lifted_zeros[0] = lift(word, 0);
    lifted_zeros[1] = lift(word, 1);
  }

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int step, int /*pass*/) const {
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = Slots::unfold(stored, Slots::word_of(step, i));
      fragment.pairs[i] = subtract<Half>(lift(word, Slots::slot_of(i)), lifted_zeros[i % 2]);
    }
    return fragment;
  }

  Pair lifted_zeros[2];  // of the even and the odd row

 private:
  static QK_HOST_DEVICE Pair lift(uint32_t word, int slot) {
    if constexpr (kBits <= 4) {
      return lift_field<Half, kBits>(word, 4 * slot + Slots::kLowBit,
                                     landing_bit<Half>(slot) + Slots::kLowBit);
    } else if constexpr (kIsFloat16<Half> || kBits < 8) {
      return lift_field<Half, kBits>(word, 8 * slot, 0);
    } else {
      // The mantissa has room for seven bits. The eighth lands in an exponent, choosing between
      // 256 and 128, and the difference is code - 128.
      static_assert(kHeadroom<Half> % 2 == 0);
      return subtract<Half>(lift_field<Half, 7>(word, 8 * slot, 0),
                            splice(word >> 8 * slot, both(0x0080), ones_at<Half>(-1)));
    }
  }
};

}  // namespace qk::cuda
