// What decoders share: reading a step's halves, and making floats of their fields.
//
// A field q that lies at bit p of a float's mantissa counts in steps of 2^s if the exponent is
// 23 - p + s. So with every exponent bit set in the word, one AND keeps both the field and that
// exponent, which gives 2^(23 - p + s) + q * 2^s, and one subtraction takes that power and a zero
// point away. The result is exact, for two instructions a register.
#pragma once

#include <cstdint>
#include <cstring>

#include "lib/cpu/simd/column.h"

namespace qk::cpu {

// A half of the rows of register `index`, in the low bits of each lane. Anything may lie above it.
template <typename Simd, int kBits>
typename Simd::Words load_half(const uint32_t *step, int index, int half) {
  const int first = half_index(kBits, index * Simd::kLanes, half);
  typename Simd::Words words;
  std::memcpy(&words, step + first / 2, sizeof words);
  return words >> first % 2 * kHalfBits;
}

template <typename Simd, int kWidth, int kStepLog2 = 0>
class FieldConverter {
 public:
  static constexpr float power(int bit) {
    return static_cast<float>(1 << (kMantissaBits - bit + kStepLog2));
  }

  // power(bit) plus the steps of the field at `bit`.
  [[nodiscard]] typename Simd::Floats biased(typename Simd::Words words, int bit) const {
    const uint32_t exponent = kExponentBias + kMantissaBits - bit + kStepLog2;
    const uint32_t mask = exponent << kMantissaBits | ((1U << kWidth) - 1) << bit;
    return reinterpret_cast<typename Simd::Floats>((words | exponent_bits_) & mask);
  }

 private:
  static constexpr int kMantissaBits = 23;
  static constexpr int kExponentBias = 127;

  // If it knew the value, GCC would move the OR past each AND, where it is needed for every field.
  static uint32_t hidden_from_optimizer(uint32_t value) {
    asm("" : "+r"(value));
    return value;
  }

  uint32_t exponent_bits_ = hidden_from_optimizer(0xffU << kMantissaBits);
};

}  // namespace qk::cpu
