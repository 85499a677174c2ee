// Integer codes to the exact float q - z. strip_reader.h says what a decoder does.
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/simd/code_bits.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {

template <typename Simd, typename Format>
class IntegerDecoder {
 public:
  using Values = Column<Simd>;
  using Step = const uint32_t *;
  static constexpr FormatTraits kTraits = Format::kTraits;
  static constexpr int kBits = kTraits.bits;

  IntegerDecoder(const Strips &weights, int64_t index) {
    const auto zeros = weights.format.scales.has_zeros
                           ? Values::load(weights.planes[kZeros] + index)
                           : Values::broadcast(static_cast<float>(weights.default_zero));
    QK_UNROLL
    for (int place = 0; place < kPlaces; ++place) {
      biased_zeros_[place] = zeros + Values::broadcast(converter_.power(place * kBits));
    }
  }

  static Step read(const uint32_t *words) { return words; }

  static Values scales(const WeightFormat & /*format*/, const Values &stored) { return stored; }

  [[nodiscard]] Values decode(Step step, int column) const {
    const int place = column % kPlaces;
    const int shift = (column % kPerHalf - place) * kBits;
    return Values::of([&](int i) {
      const auto codes = kIsSplit ? joined_bits(step, i, column)
                         : column < kPerHalf * kBits
                             ? load_half<Simd, kBits>(step, i, column / kPerHalf) >> shift
                             : top_bits(step, i);
      return converter_.biased(codes, place * kBits) - biased_zeros_[place].registers[i];
    });
  }

 private:
  static constexpr bool kIsSplit = kBits == 5 || kBits == 6;
  static constexpr int kPerHalf = kHalfBits / kBits;
  // Codes that one shift serves. Each place needs registers, and eight would not find them.
  static constexpr int kPlaces = kIsSplit ? 1 : (kBits == 2 ? kPerHalf / 2 : kPerHalf);

  static typename Simd::Words joined_bits(Step step, int index, int column) {
    const int high = step_detail::high_bit_of(kBits, column);
    return (load_half<Simd, kBits>(step, index, column / 4) >> column % 4 * 4 & 15) |
           load_half<Simd, kBits>(step, index, high / kHalfBits) >> high % kHalfBits << 4;
  }

  // The last code at three bits.
  static typename Simd::Words top_bits(Step step, int index) {
    typename Simd::Words code{};
    QK_UNROLL
    for (int bit = 0; bit < kBits; ++bit) {
      code |= load_half<Simd, kBits>(step, index, bit) >> (kHalfBits - 1 - bit) & 1U << bit;
    }
    return code;
  }

  FieldConverter<Simd, kBits> converter_;
  std::array<Values, kPlaces> biased_zeros_;
};

}  // namespace qk::cpu
