// The one-byte floats, as float16.h has those of two. Byte 255 of E8M0, and 127 and 255 of E4M3,
// are NaN.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/float16.h"

namespace qk {

// Its fields are the top of a float16's, with a bias of 7 for 15.
QK_HOST_DEVICE float e4m3_to_float(uint8_t bits) {
  const auto half = static_cast<uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7);
  return (bits & 0x7fU) == 0x7fU ? NAN : float16_to_float(half) * 0x1p8F;
}

// To nearest, ties to even. What would round past 448 becomes NaN.
QK_HOST_DEVICE uint8_t float_to_e4m3(float value) {
  const float magnitude = fabsf(value);
  const auto bits = bit_cast<uint32_t>(magnitude);
  uint32_t code = 0x7f;
  if (magnitude < 0x1p-6F) {
    code = static_cast<uint32_t>(nearest_integer(magnitude * 0x1p9F));
  } else if (magnitude <= 464) {
    code = (bits - ((127U - 7U) << 23) + 0x7ffffU + (bits >> 20 & 1U)) >> 20;
  }
  return static_cast<uint8_t>((bit_cast<uint32_t>(value) >> 24 & 0x80U) | code);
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
