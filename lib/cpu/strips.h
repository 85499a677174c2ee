// The CPU's packed layout. Rows go side by side, so that SIMD lanes are outputs: a kernel
// multiplies a column of W by one element of x and never has to add across lanes.
//
// A *strip* is 16 rows, and a *step* is 16 columns of a strip. A row of a step takes as many 16-bit
// *halves* as a weight takes bits; step_codes.h says what they hold. Two halves make a word, and 16
// consecutive words are that word of each row. An odd half shares its word with the row 8 below.
//
//   words     [strip][step][word][row % 16]
//   planes    [strip][entry][row % 16]    one after another, each in its own type
//
// Two-level scales and offsets of four bits share one plane, the offset in each byte's high half.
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

inline void *half_address(int bits, uint32_t *step, int64_t row, int half) {
  const int index = half_index(bits, static_cast<int>(row % kStripRows), half);
  return reinterpret_cast<std::byte *>(step) + index * sizeof(uint16_t);
}

constexpr int64_t strip_count(const WeightFormat &format) { return ceil_div(format.n, kStripRows); }

constexpr int64_t padded_columns(const WeightFormat &format) {
  return round_up(format.stored_k, kStepColumns);
}

inline bool shares_bytes(const WeightFormat &format) {
  return format.scales.has_super_scales && format.traits().two_level.bits == 4;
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

  // Where a plane has the entry for a weight. Those of the strip's next rows follow it.
  [[nodiscard]] int64_t index(Plane plane, int64_t row, int64_t column) const {
    const int64_t lane = row & (kStripRows - 1);
    return (row - lane) * entries[plane] + (column >> shifts[plane]) * kStripRows + lane;
  }

  [[nodiscard]] float entry(Plane plane, int64_t row, int64_t column) const {
    if (plane < kZeros && has_nibbles) {
      return static_cast<float>(planes[plane][index(plane, row, column)] >> 4 * plane & 15);
    }
    return load_entry(planes[plane], format.scales.type_of(plane), index(plane, row, column));
  }

  [[nodiscard]] Span span(int64_t row, int64_t column) const {
    return read_span(format.scales, default_zero,
                     [&](Plane plane) { return entry(plane, row, column); });
  }

  WeightFormat format;
  int bits;
  int default_zero;  // of weights without that plane
  bool has_nibbles;  // as shares_bytes()
  int64_t steps;     // of a strip
  uint32_t *words;
  PerPlane<uint8_t *> planes{};
  PerPlane<int64_t> entries{};  // of a row
  PerPlane<int> shifts{};       // from a column to its entry
};

}  // namespace qk::cpu
