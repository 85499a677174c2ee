// The CPU's packed layout. Rows go side by side, so that SIMD lanes are outputs: a kernel
// multiplies a column of W by one element of x and never has to add across lanes.
//
// A *strip* is 16 rows, and a *step* is 16 columns of a strip. A row of a step takes as many 16-bit
// *halves* as a weight takes bits; step_codes.h says what they hold. Two halves make a word, and 16
// consecutive words are that word of each row. An odd half shares its word with the row 8 below.
//
//   words     [strip][step][word][row % 16]
//   scales    [strip][span][row % 16]     in their own type
//   offsets   likewise, if any
//   zeros     likewise, if any; one byte each
//
// Rows and columns are padded to whole steps with zero bits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lib/core/weight_format.h"

namespace qk::cpu {

inline constexpr int kStripRows = 16;
inline constexpr int kStepColumns = 16;
inline constexpr int kHalfBits = 16;
static_assert(kMinSpan % kStepColumns == 0, "a step has one scale for each row");

constexpr int step_words(int bits) { return kStripRows * bits / 2; }

// Where a half lies, in halves from the start of its step.
constexpr int half_index(int bits, int lane, int half) {
  constexpr int kSharedWords = kStripRows / 2;
  const int first_word = half / 2 * kStripRows;
  return half < bits / 2 * 2 ? 2 * (first_word + lane) + half % 2
                             : 2 * (first_word + lane % kSharedWords) + lane / kSharedWords;
}
static_assert(std::endian::native == std::endian::little, "kernels read halves as words");

constexpr int64_t strip_count(const WeightFormat &format) { return ceil_div(format.n, kStripRows); }

constexpr int64_t padded_columns(const WeightFormat &format) {
  return round_up(format.stored_k, kStepColumns);
}

// A view of a payload. Columns are stored columns.
struct Strips {
  Strips(const WeightFormat &weight_format, void *payload);
  explicit Strips(const PackedWeights &weights);  // only to read

  static int64_t payload_bytes(const WeightFormat &format);

  // The step that holds a weight.
  [[nodiscard]] uint32_t *step(int64_t row, int64_t column) const {
    return words + (row / kStripRows * steps + column / kStepColumns) * step_words(bits);
  }

  [[nodiscard]] int64_t span_of(int64_t column) const { return column >> span_shift; }
  // Into scales, offsets and zeros.
  [[nodiscard]] int64_t parameter_index(int64_t row, int64_t span) const {
    const int64_t lane = row & (kStripRows - 1);
    return (row - lane) * spans + span * kStripRows + lane;
  }

  WeightFormat format;
  int bits;
  int span_shift;
  int64_t spans;
  int64_t steps;  // of a strip
  uint32_t *words;
  std::byte *scales;
  std::byte *offsets;
  uint8_t *zeros;
};

}  // namespace qk::cpu
