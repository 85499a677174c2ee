// The two ways to compute a PanelProduct. Both keep a Column of sums for each of a few rows of x,
// add a column of W times one broadcast element of x at a time, and empty the sums after each run
// of at most kMaxSpan columns, which also keeps rounding errors small.
//
//   direct    codes -> q - z in registers -> sums -> times the scale, once a run
//   blocked   codes -> scaled weights in the first-level cache -> sums, for one row block after
//   another
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd, typename Codec>
class PanelKernels {
 public:
  // With offsets each weight is scaled before it is used. Adding offset * sum(x) afterwards would
  // be cheaper, but inaccurate wherever the offset cancels the scaled code.
  template <bool kOffsets>
  static void direct(const PanelProduct &product) {
    in_row_blocks<Simd::kDirectRows>(product.x_rows, [&]<int kRows>(int64_t row) {
      direct_rows<kRows, kOffsets>(product, row);
    });
  }

  static void blocked(const PanelProduct &product) {
    alignas(64) std::array<float, kMaxSpan * kPanelRows> decoded;
    for (int64_t begin = 0; begin < product.columns; begin += kMaxSpan) {
      const int64_t end = std::min(begin + kMaxSpan, product.columns);
      decode(product, begin, end, decoded.data());
      in_row_blocks<Simd::kBlockedRows>(product.x_rows, [&]<int kRows>(int64_t row) {
        blocked_rows<kRows>(product, row, begin, end, decoded.data());
      });
    }
  }

 private:
  using Values = Column<Simd>;
  static constexpr int kWordsPerLine = 16;

  // The parameters of the span that holds a column of the product.
  struct Span {
    Span(const Panels &weights, int64_t index)
        : codec(weights, index),
          scales(Values::load(weights.scales, weights.format.scale_type, index)),
          offsets(weights.format.has_offsets()
                      ? Values::load(weights.offsets, weights.format.offset_type, index)
                      : Values{}) {}

    Values weights(const uint32_t *tile, int column) const {
      return multiply_add(codec.decode(tile, column), scales, offsets);
    }

    Codec codec;
    Values scales;
    Values offsets;
  };

  [[gnu::always_inline]] static Span span_at(const PanelProduct &product, int64_t column) {
    const Panels &weights = *product.weights;
    const int64_t span = weights.span_of(product.first_column + column);
    return {weights, weights.parameter_index(product.first_row, span)};
  }

  static int64_t run_columns(const PanelProduct &product) {
    const int64_t span_columns = product.weights->format.span_columns;
    return span_columns == 0 ? kMaxSpan : span_columns;
  }

  // Also prefetches the same tile of the next product.
  static const uint32_t *tile_at(const PanelProduct &product, const uint32_t *words,
                                 int64_t column) {
    const int64_t offset = column * (Codec::kTileWords / kTileColumns);
    QK_UNROLL
    for (int line = 0; line < Codec::kTileWords; line += kWordsPerLine) {
      __builtin_prefetch(product.next_words + offset + line, 0, 2);
    }
    return words + offset;
  }

  // Calls multiply<size>(first row) for blocks of nearly equal size that cover `rows`.
  template <int kMaxRows, typename Multiply>
  static void in_row_blocks(int64_t rows, const Multiply &multiply, int64_t row = 0) {
    if constexpr (kMaxRows > 0) {
      for (; rows - row >= kMaxRows; row += kMaxRows) {
        multiply.template operator()<kMaxRows>(row);
      }
      in_row_blocks<kMaxRows - 1>(rows, multiply, row);
    }
  }

  template <int kRows, bool kOffsets>
  [[gnu::flatten, gnu::noinline]] static void direct_rows(const PanelProduct product,
                                                          int64_t first_row) {
    // Lone rows alternate between sums, or each FMA would wait for the one before.
    constexpr int kChains = kRows == 1 ? 2 : 1;
    const uint32_t *words = product.weights->word(product.first_row, product.first_column);
    const float *x = product.x + first_row * product.columns;
    const int64_t run = run_columns(product);

    for (int64_t begin = 0; begin < product.columns; begin += run) {
      const int64_t end = std::min(begin + run, product.columns);
      const Span span = span_at(product, begin);
      std::array<std::array<Values, kChains>, kRows> sums{};
      for (int64_t column = begin; column < end; column += kTileColumns) {
        const uint32_t *tile = tile_at(product, words, column);
        QK_UNROLL
        for (int i = 0; i < kTileColumns; ++i) {
          const Values w = kOffsets ? span.weights(tile, i) : span.codec.decode(tile, i);
          QK_UNROLL
          for (int row = 0; row < kRows; ++row) {
            Values &sum = sums[row][i % kChains];
            sum = multiply_add(w, Values::broadcast(x[row * product.columns + column + i]), sum);
          }
        }
      }
      QK_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Values sum = kChains == 1 ? sums[row].front() : sums[row].front() + sums[row].back();
        float *total = product.sums + (first_row + row) * product.sums_stride;
        (kOffsets ? sum + Values::load(total) : multiply_add(sum, span.scales, Values::load(total)))
            .store(total);
      }
    }
  }

  [[gnu::flatten, gnu::noinline]] static void decode(const PanelProduct product, int64_t begin,
                                                     int64_t end, float *__restrict decoded) {
    const uint32_t *words = product.weights->word(product.first_row, product.first_column);
    const int64_t run = run_columns(product);
    for (int64_t column = begin; column < end;) {
      const Span span = span_at(product, column);
      for (const int64_t run_end = std::min(column + run, end); column < run_end;
           column += kTileColumns) {
        const uint32_t *tile = tile_at(product, words, column);
        QK_UNROLL
        for (int i = 0; i < kTileColumns; ++i) {
          span.weights(tile, i).store(decoded + (column - begin + i) * kPanelRows);
        }
      }
    }
  }

  template <int kRows>
  [[gnu::flatten, gnu::noinline]] static void blocked_rows(const PanelProduct &product,
                                                           int64_t first_row, int64_t begin,
                                                           int64_t end, const float *decoded) {
    const float *x = product.x + first_row * product.columns;
    std::array<Values, kRows> sums{};
    for (int64_t column = begin; column < end; ++column, decoded += kPanelRows) {
      const Values w = Values::load(decoded);
      QK_UNROLL
      for (int row = 0; row < kRows; ++row) {
        sums[row] =
            multiply_add(w, Values::broadcast(x[row * product.columns + column]), sums[row]);
      }
    }
    QK_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float *total = product.sums + (first_row + row) * product.sums_stride;
      (sums[row] + Values::load(total)).store(total);
    }
  }
};

}  // namespace qk::cpu
