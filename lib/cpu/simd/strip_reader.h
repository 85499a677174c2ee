// Some columns of a strip, as every kernel reads them. Columns count from the first of those.
//
// A `Decoder` is made for the span whose parameters begin at an index. It has:
//
//   kBits                    of a weight
//   read(words)              starts on a step
//   decode(step, column)     the unscaled weights. Call it for each column in turn, in an unrolled
//                            loop: the masks then are constants, and columns share their word
//   scales(format, stored)   what to multiply those by
#pragma once

#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd, typename Decoder>
class StripReader {
 public:
  using Values = Column<Simd>;

  struct Span {
    Decoder decoder;
    Values scales;
    Values offsets;

    [[nodiscard]] Values weights(typename Decoder::Step &step, int column) const {
      return multiply_add(decoder.decode(step, column), scales, offsets);
    }
  };

  StripReader(const Strips &strips, Position first, const uint32_t *next_words)
      : strips_(strips),
        first_(first),
        words_(strips.step(first.row, first.column)),
        next_words_(next_words) {}

  // For a product that is not transposed.
  explicit StripReader(const StripProduct &product)
      : StripReader(*product.weights, {product.first_output, product.first_input},
                    product.next_words) {}

  // A *run* is this many columns of one span; it divides kMaxSpan.
  [[nodiscard]] int64_t run_columns() const {
    return strips_.format.span_columns == 0 ? kMaxSpan : strips_.format.span_columns;
  }

  [[nodiscard]] Span span_at(int64_t column) const {
    const WeightFormat &format = strips_.format;
    const int64_t index =
        strips_.parameter_index(first_.row, strips_.span_of(first_.column + column));
    return {
        Decoder(strips_, index),
        Decoder::scales(format, Values::load(strips_.scales, format.scale_type, index)),
        format.has_offsets() ? Values::load(strips_.offsets, format.offset_type, index) : Values{}};
  }

  // Also prefetches that step of the next product: the hardware cannot guess a jump to a new strip.
  [[nodiscard]] typename Decoder::Step step_at(int64_t column) const {
    const int64_t offset = column * kStepWords / kStepColumns;
    QK_UNROLL
    for (int line = 0; line < kStepWords; line += kStripRows) {
      __builtin_prefetch(next_words_ + offset + line, /*write=*/0, /*second level=*/2);
    }
    return Decoder::read(words_ + offset);
  }

 private:
  static constexpr int kStepWords = step_words(Decoder::kBits);

  const Strips &strips_;
  Position first_;
  const uint32_t *words_;
  const uint32_t *next_words_;
};

}  // namespace qk::cpu
