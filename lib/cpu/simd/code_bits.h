// What decoders share: reading a step's halves, and making floats of their fields.
//
// A field q that lies at bit p of a float's mantissa counts in steps of 2^s if the exponent is
// 23 - p + s. So with every exponent bit set in the word, one AND keeps both the field and that
// exponent, which gives 2^(23 - p + s) + q * 2^s, and one subtraction takes that power and a zero
// point away. The result is exact, for two instructions a register.
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/simd/column.h"
#include "lib/cpu/slice_product.h"

namespace qk::cpu {

// A whole word of the rows of register `index`.
template <typename Simd>
typename Simd::Words load_word(const uint32_t *step, int index, int word) {
  return load_vector<typename Simd::Words>(step + word * kStripRows + index * Simd::kLanes);
}

// A half of those rows, in the low bits of each lane. Anything may lie above it.
template <typename Simd, int kBits>
typename Simd::Words load_half(const uint32_t *step, int index, int half) {
  using Words = typename Simd::Words;
  const int first = half_index(kBits, index * Simd::kLanes, half);
  if constexpr (Simd::kLanes == kStripRows) {
    if (half == kBits / 2 * 2) {  // two of the register's rows share each word
      return Simd::repeat_half(step + first / 2) >>
             Words{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1} * kHalfBits;
    }
  }
  return load_vector<Words>(step + first / 2) >> first % 2 * kHalfBits;
}

// The last code of a step at three bits.
template <typename Simd>
typename Simd::Words load_top_bits(const uint32_t *step, int index) {
  const auto word = load_word<Simd>(step, index, 0);
  return (word >> 15 & 1) | (word >> 30 & 2) | (load_half<Simd, 3>(step, index, 2) >> 13 & 4);
}

// Integer codes, one a byte, in the order of quad_column().
template <typename Simd, int kBits>
typename Simd::Words load_quad(const uint32_t *step, int index, int quad) {
  constexpr uint32_t kEachByte = 0x01010101;
  const auto word = [=](int number) { return load_word<Simd>(step, index, number); };
  const auto odd_half = [=] { return load_half<Simd, kBits>(step, index, kBits - 1) & 0xffff; };
  if constexpr (kBits == 8) {
    return word(quad);
  } else if constexpr (kBits == 2) {
    return word(0) >> 2 * quad & 3 * kEachByte;
  } else if constexpr (kBits == 3) {
    constexpr uint32_t kEachHalf = 0x00010001;
    if (quad == 3) {
      return (word(0) >> 12 & 7 * kEachHalf) | (odd_half() >> 4 & 0x700) |
             load_top_bits<Simd>(step, index) << 24;
    }
    const auto pairs = quad < 2 ? word(0) >> 6 * quad : odd_half() | (odd_half() >> 6) << 16;
    return (pairs & 7 * kEachHalf) | (pairs << 5 & 0x700 * kEachHalf);
  } else {
    const auto low = word(quad / 2) >> 4 * (quad % 2) & 15 * kEachByte;
    if constexpr (kBits == 5) {
      return low | ((odd_half() | odd_half() << 12) << (4 - quad) & 0x10 * kEachByte);
    } else if constexpr (kBits == 6) {
      return low | ((quad < 3 ? word(2) << (4 - 2 * quad) : word(2) >> 2) & 0x30 * kEachByte);
    } else {
      static_assert(kBits == 4);
      return low;
    }
  }
}

template <typename Simd, int kWidth, int kStepLog2 = 0>
class FieldConverter {
 public:
  FieldConverter() {
    QK_UNROLL
    for (int bit = 0; bit < kHalfBits; ++bit) {
      const uint32_t exponent = kExponentBias + kMantissaBits - bit + kStepLog2;
      masks_[bit] = exponent << kMantissaBits | ((1U << kWidth) - 1) << bit;
    }
  }

  static constexpr float power(int bit) {
    return static_cast<float>(1 << (kMantissaBits - bit + kStepLog2));
  }

  // power(bit) plus the steps of the field at `bit`.
  [[nodiscard]] typename Simd::Floats biased(typename Simd::Words words, int bit) const {
    return reinterpret_cast<typename Simd::Floats>((words | exponent_bits_) & masks_[bit]);
  }

 private:
  static constexpr int kMantissaBits = 23;
  static constexpr int kExponentBias = 127;

  std::array<uint32_t, kHalfBits> masks_;  // for a field at each bit
  // If it knew the value, GCC would move the OR past each AND, where it is needed for every field.
  uint32_t exponent_bits_ = hidden_from_optimizer(0xffU << kMantissaBits);
};

}  // namespace qk::cpu
