// The weights of a PanelProduct, as both kernels read them. Columns count from its first_column.
//
// A `Decoder` is made for one span. It gives q - z for a column of a tile of kTileWords words.
#pragma once

#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd, typename Decoder>
class PanelReader {
 public:
  using Values = Column<Simd>;

  struct Span {
    Decoder decoder;
    Values scales;
    Values offsets;

    [[nodiscard]] Values weights(const uint32_t *tile, int column) const {
      return multiply_add(decoder.decode(tile, column), scales, offsets);
    }
  };

  explicit PanelReader(const PanelProduct &product)
      : panels_(*product.weights),
        first_row_(product.first_row),
        first_column_(product.first_column),
        words_(panels_.word(first_row_, first_column_)),
        next_words_(product.next_words) {}

  // A *run* is this many columns of one span; it divides kMaxSpan.
  [[nodiscard]] int64_t run_columns() const {
    return panels_.format.span_columns == 0 ? kMaxSpan : panels_.format.span_columns;
  }

  [[nodiscard]] Span span_at(int64_t column) const {
    const WeightFormat &format = panels_.format;
    const int64_t index =
        panels_.parameter_index(first_row_, panels_.span_of(first_column_ + column));
    return {
        Decoder(panels_, index), Values::load(panels_.scales, format.scale_type, index),
        format.has_offsets() ? Values::load(panels_.offsets, format.offset_type, index) : Values{}};
  }

  // Also prefetches that tile of the next product: the hardware cannot guess a jump to a new panel.
  [[nodiscard]] const uint32_t *tile_at(int64_t column) const {
    const int64_t offset = column * (Decoder::kTileWords / kTileColumns);
    QK_UNROLL
    for (int line = 0; line < Decoder::kTileWords; line += kPanelRows) {
      __builtin_prefetch(next_words_ + offset + line, /*write=*/0, /*second level=*/2);
    }
    return words_ + offset;
  }

 private:
  const Panels &panels_;
  int64_t first_row_;
  int64_t first_column_;
  const uint32_t *words_;
  const uint32_t *next_words_;
};

}  // namespace qk::cpu
