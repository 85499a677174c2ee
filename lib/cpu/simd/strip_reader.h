// Some columns of a panel, as every kernel reads them. Columns count from the first of those.
//
// A `Decoder` is made for the span whose parameters begin at an index. It has:
//
//   kBits                    of a weight
//   read(words)              starts on a tile
//   decode(tile, column)     the unscaled weights. Call it for each column in turn, in an unrolled
//                            loop: the masks then are constants, and columns share their word
//   scales(format, stored)   what to multiply those by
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

    [[nodiscard]] Values weights(typename Decoder::Tile &tile, int column) const {
      return multiply_add(decoder.decode(tile, column), scales, offsets);
    }
  };

  PanelReader(const Panels &panels, Position first, const uint32_t *next_words)
      : panels_(panels),
        first_(first),
        words_(panels.tile(first.row, first.column)),
        next_words_(next_words) {}

  // For a product that is not transposed.
  explicit PanelReader(const PanelProduct &product)
      : PanelReader(*product.weights, {product.first_output, product.first_input},
                    product.next_words) {}

  // A *run* is this many columns of one span; it divides kMaxSpan.
  [[nodiscard]] int64_t run_columns() const {
    return panels_.format.span_columns == 0 ? kMaxSpan : panels_.format.span_columns;
  }

  [[nodiscard]] Span span_at(int64_t column) const {
    const WeightFormat &format = panels_.format;
    const int64_t index =
        panels_.parameter_index(first_.row, panels_.span_of(first_.column + column));
    return {
        Decoder(panels_, index),
        Decoder::scales(format, Values::load(panels_.scales, format.scale_type, index)),
        format.has_offsets() ? Values::load(panels_.offsets, format.offset_type, index) : Values{}};
  }

  // Also prefetches that tile of the next product: the hardware cannot guess a jump to a new panel.
  [[nodiscard]] typename Decoder::Tile tile_at(int64_t column) const {
    const int64_t offset = column * kTileWords / kTileColumns;
    QK_UNROLL
    for (int line = 0; line < kTileWords; line += kPanelRows) {
      __builtin_prefetch(next_words_ + offset + line, /*write=*/0, /*second level=*/2);
    }
    return Decoder::read(words_ + offset);
  }

 private:
  static constexpr int kTileWords = tile_words(Decoder::kBits);

  const Panels &panels_;
  Position first_;
  const uint32_t *words_;
  const uint32_t *next_words_;
};

}  // namespace qk::cpu
