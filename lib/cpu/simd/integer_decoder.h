// Integer codes to the exact float q - z. segment_kernels.h says what a decoder does.
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/simd/code_bits.h"

namespace qk::cpu {

template <typename Simd, int kWidth>
class IntegerDecoder {
 public:
  using Values = Column<Simd>;
  using Step = const uint32_t *;
  static constexpr int kBits = kWidth;

  explicit IntegerDecoder(const Segment &segment) {
    set_zeros(Values::broadcast(segment.default_zero));
  }

  void start_run(const Segment &segment, int run) {
    if (segment.has_zeros) {
      set_zeros(Values::load(&segment.zeros[run * kStripRows]));
    }
  }

  static Step read(const uint32_t *words) { return words; }

  static Values scales(const Values &stored) { return stored; }

  [[nodiscard]] Values decode(Step step, int column) const {
    const int place = (kIsInTwoFields ? column / 2 : column) % kPlaces;
    return Values::of([&](int i) {
      return converter_.biased(codes(step, i, column), place * kPitch) -
             biased_zeros_[place].registers[i];
    });
  }

 private:
  static constexpr bool kIsInTwoFields = kBits == 5 || kBits == 6;  // which a quad joins
  static constexpr int kPitch = kIsInTwoFields ? 8 : kBits;
  static constexpr int kPerHalf = kHalfBits / kPitch;
  // Codes that one shift serves. Each place needs registers, and eight would not find them.
  static constexpr int kPlaces = kBits == 2 ? kPerHalf / 2 : kPerHalf;

  void set_zeros(const Values &zeros) {
    QK_UNROLL
    for (int place = 0; place < kPlaces; ++place) {
      biased_zeros_[place] = zeros + Values::broadcast(converter_.power(place * kPitch));
    }
  }

  // With that of `column` at its place.
  static typename Simd::Words codes(Step step, int index, int column) {
    if constexpr (kIsInTwoFields) {
      return load_quad<Simd, kBits>(step, index, column / 8 * 2 + column % 2) >>
             column % 8 / 4 * kHalfBits;
    } else {
      const int shift = (column % kPerHalf - column % kPlaces) * kBits;
      return column < kPerHalf * kBits
                 ? load_half<Simd, kBits>(step, index, column / kPerHalf) >> shift
                 : load_top_bits<Simd>(step, index);
    }
  }

  FieldConverter<Simd, kBits> converter_;
  std::array<Values, kPlaces> biased_zeros_;
};

}  // namespace qk::cpu
