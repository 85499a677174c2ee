// Floats of a byte or less, as float16.h has those of two bytes. Byte 255 of E8M0, and 127 and 255
// of E4M3, are NaN.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/float16.h"

namespace qk {

// A sign, an exponent and a mantissa, with subnormals. It knows no infinity and no NaN.
template <int kExponentWidth, int kMantissaWidth>
struct SmallFloat {
  static constexpr int kMantissaBits = kMantissaWidth;
  static constexpr int kSignBit = kExponentWidth + kMantissaBits;
  static constexpr uint32_t kBias = (1 << (kExponentWidth - 1)) - 1;
  static constexpr float kLeast = 2.0F / (1 << (kBias + kMantissaBits));

  static QK_HOST_DEVICE constexpr float value(uint32_t code) {
    const int magnitude = static_cast<int>(code) & ((1 << kSignBit) - 1);
    const int shift = magnitude >> kMantissaBits == 0 ? 0 : (magnitude >> kMantissaBits) - 1;
    const int steps = (magnitude - (shift << kMantissaBits)) << shift;
    return static_cast<float>(steps) * (code >> kSignBit == 0 ? kLeast : -kLeast);
  }

  // Ties go to even. It has no branch, to vectorize.
  static QK_HOST_DEVICE uint32_t nearest_up_to(float largest, float value) {
    constexpr int kDropped = 23 - kMantissaBits;
    const float magnitude = lesser(fabsf(value), largest);
    const auto bits = bit_cast<uint32_t>(magnitude);
    const uint32_t normal =
        (bits - ((127 - kBias) << 23) + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >>
        kDropped;
    const uint32_t subnormal = static_cast<int>(nearest_integer(magnitude * (1 / kLeast)));
    return bit_cast<uint32_t>(value) >> 31 << kSignBit |
           (subnormal <= 1U << kMantissaBits ? subnormal : normal);
  }
};

QK_HOST_DEVICE float e4m3_to_float(uint8_t bits) {
  return (bits & 0x7fU) == 0x7fU ? NAN : SmallFloat<4, 3>::value(bits);
}

// To nearest, ties to even. What would round past 448 becomes NaN.
QK_HOST_DEVICE uint8_t float_to_e4m3(float value) {
  return static_cast<uint8_t>(SmallFloat<4, 3>::nearest_up_to(480, value));
}

QK_HOST_DEVICE float e8m0_to_float(uint8_t bits) {
  return bits == 0 ? 0x1p-127F : (bits == 255 ? NAN : bit_cast<float>(uint32_t{bits} << 23));
}

// The next power of two from a positive value on: a smaller scale would clip half of the range.
QK_HOST_DEVICE uint8_t float_to_e8m0(float value) {
  return value <= 0x1p-127F ? 0
                            : static_cast<uint8_t>((bit_cast<uint32_t>(value) + 0x7fffffU) >> 23);
}

}  // namespace qk
