// Single words and weights of the tile layout: all that packing and unpacking do, on any processor.
#pragma once

#include <cstdint>

#include "kernels/tile_layout.h"
#include "lib/core/code_source.h"

namespace qk::cuda {

// Fills in the codes that `source` has for one word, counted through codes[strip][tile]. Calls
// too_wide(row of the source, stored column) for each that does not fit.
template <typename Report>
QK_HOST_DEVICE void pack_word(const TileLayout &layout, int64_t stored_k, const CodeSource &source,
                              int64_t word, uint8_t *payload, Report too_wide) {
  const int tile_words = tile_bytes(layout.bits) / 4;
  const int64_t strip = word / tile_words / layout.tiles;
  const int64_t tile = word / tile_words % layout.tiles;
  const int64_t first_row = strip * kStripRows - source.first_row;
  const int64_t first_column = tile * kTileColumns;
  uint32_t codes = 0;
  for (int bit = 0; bit < 32; bit += layout.bits) {
    const Position at = position_in_tile(layout.bits, static_cast<int>(word % tile_words), bit);
    const int64_t row = first_row + at.row;
    const int64_t column = first_column + at.column;
    if (row >= 0 && row < source.rows && column < stored_k) {
      const uint32_t code = source.code(row, column);
      // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): a width is at most 8
      if (code >= 1U << layout.bits) {
        too_wide(row, column);
      }
      codes |= code << bit;
    }
  }
  // A strip may hold rows of several parts.
  reinterpret_cast<uint32_t *>(payload + layout.codes_at(strip, tile))[word % tile_words] |= codes;
}

// The default leaves a code as it is.
struct SpanValues {
  int zero = 0;
  float scale = 1;
  float offset = 0;
};

QK_HOST_DEVICE SpanValues read_span(const TileLayout &layout, const uint8_t *payload, uint32_t row,
                                    uint32_t column) {
  const uint8_t *record = payload + layout.record_at(row / kStripRows, column / kTileColumns);
  const int index = layout.index_in_record(row, column);
  return {layout.has_zeros ? record[layout.zeros_in_record + index] : middle_code(layout.bits),
          load_float(record, layout.scale_type, index),
          layout.has_offsets()
              ? load_float(record + layout.offsets_in_record, layout.offset_type, index)
              : 0.0F};
}

// The power of two that brings weights up to this size just below 2^15, so that float16 holds both
// them and far smaller ones. Both it and its reciprocal are normal.
QK_HOST_DEVICE float gain_for(double largest) {
  const int power = largest == 0 ? 0 : 14 - ilogb(largest);
  return ldexpf(1.0F, power < -126 ? -126 : (power > 126 ? 126 : power));
}

QK_HOST_DEVICE float row_gain(const TileLayout &layout, const uint8_t *payload, uint32_t row) {
  if (layout.per_channel()) {
    return gain_for(fabs(double{read_span(layout, payload, row, 0).scale}) * (1 << layout.bits));
  }
  return reinterpret_cast<const float *>(payload + layout.table_at)[row];
}

}  // namespace qk::cuda
