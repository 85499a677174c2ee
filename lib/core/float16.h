// float16 and bfloat16 in integer arithmetic, so that every compiler and device gives the same
// bits. Narrowing rounds to nearest, ties to even. Inner loops use their hardware's instructions.
#pragma once

#include <cstdint>
#include <cstring>

#include "lib/core/arithmetic.h"

namespace qk {

template <typename To, typename From>
QK_HOST_DEVICE To bit_cast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void *>(&to), &from, sizeof to);
  return to;
}

QK_HOST_DEVICE float bfloat16_to_float(uint16_t bits) {
  return bit_cast<float>(uint32_t{bits} << 16);
}

QK_HOST_DEVICE uint16_t float_to_bfloat16(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) {
    return static_cast<uint16_t>(bits >> 16 | 0x40U);  // rounding could turn a NaN into infinity
  }
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

QK_HOST_DEVICE float float16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude < 0x400U) {
    return bit_cast<float>(sign | bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const uint32_t rebias = magnitude >= 0x7c00U ? 255U - 31U : 127U - 15U;
  return bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

QK_HOST_DEVICE uint16_t float_to_float16(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= bit_cast<uint32_t>(65520.0F)) {
    half = 0x7c00U;
  } else if (magnitude < bit_cast<uint32_t>(0x1p-14F)) {
    // Floats from 0.5 to 1 lie 2^-24 apart, as float16 subnormals do, so this sum does the
    // rounding.
    half = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<uint32_t>(0.5F);
  } else {
    half = (magnitude - ((127U - 15U) << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  }
  return static_cast<uint16_t>((bits >> 16 & 0x8000U) | half);
}

}  // namespace qk
