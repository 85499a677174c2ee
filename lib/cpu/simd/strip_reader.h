// Some columns of a strip, as every kernel reads them. Columns count from the first of those.
//
// A `Decoder` is made for the span whose parameters begin at an index. It has:
//
//   kTraits                  of its format
//   read(words)              starts on a step
//   decode(step, column)     the unscaled weights. Call it for each column in turn, in an unrolled
//                            loop: the masks then are constants, and columns share their word
//   scales(format, stored)   what to multiply those by
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd, typename Decoder>
class StripReader {
 public:
  using Values = Column<Simd>;

  struct SpanDecoder {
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
    return strips_.format.scales.span_columns == 0 ? kMaxSpan : strips_.format.scales.span_columns;
  }

  [[nodiscard]] SpanDecoder span_at(int64_t column) const {
    const int64_t index = strips_.index(kScales, first_.row, first_.column + column);
    const ScaleFormat &scales = strips_.format.scales;
    if (scales.is_in_bytes()) {
      return span_by_rows(index, first_.column + column);
    }
    const Values stored = Values::load(strips_.planes[kScales], scales.type, index);
    return {Decoder(strips_, index), Decoder::scales(strips_.format, stored),
            scales.has_offsets() ? Values::load(strips_.planes[kOffsets], scales.offset_type, index)
                                 : Values{}};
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
  static constexpr int kStepWords = step_words(Decoder::kTraits.bits);

  [[nodiscard]] SpanDecoder span_by_rows(int64_t index, int64_t column) const {
    std::array<float, kStripRows> scales;
    std::array<float, kStripRows> offsets;
    for (int lane = 0; lane < kStripRows; ++lane) {
      const Span span = strips_.span(first_.row + lane, column);
      scales[lane] = span.scale;
      offsets[lane] = span.offset;
    }
    return {Decoder(strips_, index), Values::load(scales.data()), Values::load(offsets.data())};
  }

  const Strips &strips_;
  Position first_;
  const uint32_t *words_;
  const uint32_t *next_words_;
};

}  // namespace qk::cpu
