// The CPU's packed layout. Rows go side by side, so that SIMD lanes are outputs: a kernel
// multiplies a column of W by one element of x and never has to add across lanes.
//
// A *panel* is 16 rows, and a *tile* is 16 columns of a panel. A 32-bit word holds consecutive
// codes of one row, the first in its lowest bits, and a cache line holds that word of all 16 rows.
//
//   words     [panel][column / codes a word][row % 16]
//   scales    [panel][span][row % 16]     in their own type
//   offsets   likewise, if any
//   zeros     likewise, if any; one byte each
//
// Rows and columns are padded to whole tiles with zero bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/core/weight_format.h"

namespace qk::cpu {

inline constexpr int kPanelRows = 16;
inline constexpr int kTileColumns = 16;
inline constexpr int kWordBits = 32;
static_assert(kMinSpan % kTileColumns == 0, "a tile has one scale for each row");

constexpr int64_t panel_count(const WeightFormat &format) { return ceil_div(format.n, kPanelRows); }

constexpr int64_t padded_columns(const WeightFormat &format) {
  return round_up(format.stored_k, kTileColumns);
}

// A view of a payload. Columns are stored columns.
struct Panels {
  Panels(const WeightFormat &weight_format, void *payload);
  explicit Panels(const PackedWeights &weights);  // only to read

  static int64_t payload_bytes(const WeightFormat &format);

  // The word that holds a code. Those of the panel's later rows follow it.
  [[nodiscard]] uint32_t *word(int64_t row, int64_t column) const {
    return words + in_plane(row, column * bits / kWordBits, words_per_row);
  }
  [[nodiscard]] int code(int64_t row, int64_t column) const {
    return static_cast<int>(*word(row, column) >> (column * bits % kWordBits) & ((1U << bits) - 1));
  }

  [[nodiscard]] int64_t span_of(int64_t column) const { return column >> span_shift; }
  // Into scales, offsets and zeros.
  [[nodiscard]] int64_t parameter_index(int64_t row, int64_t span) const {
    return in_plane(row, span, spans);
  }

  WeightFormat format;
  int bits;
  int span_shift;
  int64_t spans;
  int64_t words_per_row;
  uint32_t *words;
  std::byte *scales;
  std::byte *offsets;
  uint8_t *zeros;

 private:
  static int64_t in_plane(int64_t row, int64_t item, int64_t items_per_row) {
    const int64_t lane = row & (kPanelRows - 1);
    return (row - lane) * items_per_row + item * kPanelRows + lane;
  }
};

}  // namespace qk::cpu
