// A code's exponent and mantissa go where those of a 16-bit float meet. That gives its value times
// a power of two, subnormals included. Adding a run of ones then carries its sign to the top:
//
//   E2M1 in bfloat16   0 0 0 0 0 0 s e e m 0 0 0 0 0 0
//                    + 0 1 1 1 1 1 1 0 0 0 0 0 0 0 0 0
//                    = s . . . . . . e e m 0 0 0 0 0 0
//
// The shift and the sum are one multiply-add, on another pipe than the two masks.
#pragma once

#include "kernels/formats/decoder.cuh"
#include "lib/core/formats/small_float.h"

namespace qk::cuda {

// Not const: if the compiler knew them, it would shift and add on the masks' pipe.
static __constant__ uint32_t powers_of_two[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};

QK_HOST_DEVICE uint32_t power_of_two(int exponent) {
#ifdef __CUDA_ARCH__
  return powers_of_two[exponent];
#else
  return 1U << exponent;
#endif
}

template <typename Format, typename Half, ColumnOrder kOrder>
  requires std::is_same_v<Format, E4M3> || std::is_same_v<Format, E2M1>
class Decoder<Format, Half, kOrder> {
  using Slots = Storage<Format>;
  static constexpr int kBits = Format::kTraits.bits;
  static constexpr int kHalfMantissaBits = kIsFloat16<Half> ? 10 : 7;
  static constexpr int kHalfBias = kIsFloat16<Half> ? 15 : 127;
  // Placed codes are 2^this times too small.
  static constexpr int kDeficit = kHalfBias - Format::kBias;
  // E4M3 in float16 is near enough to 1 as it is. Others would underflow, or their scales overflow.
  static constexpr int kUnitLog2 = kDeficit <= 8 ? kDeficit : kHeadroom<Half>;

 public:
  static constexpr float kUnit = 1 << kUnitLog2;
  static constexpr int kUsualSpanSteps = kBits == 8 ? 8 : 2;

  static constexpr float kLift = std::bit_cast<float>((127 + kDeficit - kUnitLog2) << 23);

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment place(const Words &stored, int step) const {
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      fragment.pairs[i] = place_pair(stored[Slots::word_of(step, i)], Slots::slot_of(i) * kBits);
    }
    return fragment;
  }

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int step, int /*pass*/) const {
    constexpr Pair kFactor = both((kHalfBias + kDeficit - kUnitLog2) << kHalfMantissaBits);
    Fragment fragment = place(stored, step);
    for (Pair &pair : fragment.pairs) {
      pair = kUnitLog2 == kDeficit ? pair : times<Half>(pair, kFactor);
    }
    return fragment;
  }

 private:
  // The codes from this bit of each half.
  static QK_HOST_DEVICE Pair place_pair(uint32_t word, int bit) {
    constexpr int kTo = kHalfMantissaBits - Format::kMantissaBits;
    constexpr uint32_t kSign = 1U << (kTo + Format::kSignBit);
    const int from = bit % 8;
    const uint32_t codes = kBits == 8 ? permute(word, 0, bit == 0 ? 0x4240 : 0x4341)
                                      : word >> (bit - from) & both(0xfU << from);
    return (codes * power_of_two(kTo - from) + both(0x8000 - kSign)) &
           both(0x8000 | (kSign - (1U << kTo)));
  }
};

}  // namespace qk::cuda
