// Integer codes to the exact float q - z, in two instructions for each register.
//
// A code that lies at bit p of a float's mantissa counts in ones if the exponent is 23 - p. So with
// every exponent bit set in the word, one AND keeps both the code and that exponent, which gives
// 2^(23 - p) + q, and one subtraction takes 2^(23 - p) + z away. Only the upper half of a word
// needs a shift, to reach the mantissa.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd, int kBits>
class IntegerDecoder {
 public:
  static constexpr int kTileWords = kPanelRows * kTileColumns * kBits / kWordBits;

  // For the span whose parameters begin at `index`.
  IntegerDecoder(const Panels &weights, int64_t index) {
    const auto zeros = weights.format.has_zeros ? Column<Simd>::load(weights.zeros + index)
                                                : Column<Simd>::broadcast(middle_code(kBits));
    QK_UNROLL
    for (int place = 0; place < kPlaces; ++place) {
      const auto power = static_cast<float>(1 << (kMantissaBits - place * kBits));
      biased_zeros_[place] = zeros + Column<Simd>::broadcast(power);
    }
  }

  // Unroll the loop over `column`: the masks then are constants, and columns share their word.
  [[nodiscard]] Column<Simd> decode(const uint32_t *tile, int column) const {
    const uint32_t *words = tile + column * kBits / kWordBits * kPanelRows;
    const int shift = column / kPlaces % 2 * kHalfWordBits;
    const int place = column % kPlaces;
    const uint32_t exponent = kExponentBias + kMantissaBits - place * kBits;
    const uint32_t mask = exponent << kMantissaBits | ((1U << kBits) - 1) << place * kBits;
    return Column<Simd>::of([&](int i) {
      typename Simd::Words word;
      std::memcpy(&word, words + i * Simd::kLanes, sizeof word);
      const auto biased_code = (word >> shift | exponent_bits_) & mask;
      return reinterpret_cast<typename Simd::Floats>(biased_code) -
             biased_zeros_[place].registers[i];
    });
  }

 private:
  static constexpr int kMantissaBits = 23;
  static constexpr int kExponentBias = 127;
  static constexpr int kHalfWordBits = kWordBits / 2;
  static constexpr int kPlaces = kHalfWordBits / kBits;
  static_assert(kHalfWordBits % kBits == 0);

  // If it knew the value, GCC would move the OR past each AND, where it is needed for every code.
  static uint32_t hidden_from_optimizer(uint32_t value) {
    asm("" : "+r"(value));
    return value;
  }

  uint32_t exponent_bits_ = hidden_from_optimizer(0xffU << kMantissaBits);
  std::array<Column<Simd>, kPlaces> biased_zeros_;
};

}  // namespace qk::cpu
