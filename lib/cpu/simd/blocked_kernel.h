// A PanelProduct for many rows of x, where the FMAs are most of the work. A strip of the panel is
// decoded once, into the first-level cache, and then multiplied as any float matrix would be:
//
//   codes -> weights -> strip -> times one element of x -> sums of a row block -> product.sums
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/row_blocks.h"
#include "lib/cpu/simd/strip_reader.h"

namespace qk::cpu {

inline constexpr int kStripInputs = kMaxSpan;
using Strip = std::array<float, kStripInputs * kPanelRows>;

// Inputs begin..end of the product, one after another.
template <typename Simd, typename Decoder>
[[gnu::flatten, gnu::noinline]] void decode_strip(const PanelProduct &product, int64_t begin,
                                                  int64_t end, float *__restrict strip) {
  const PanelReader<Simd, Decoder> reader(product);
  for (int64_t column = begin; column < end;) {
    const auto span = reader.span_at(column);
    const int64_t run_end = std::min(column + reader.run_columns(), end);
    for (; column < run_end; column += kTileColumns) {
      auto tile = reader.tile_at(column);
      QK_UNROLL
      for (int i = 0; i < kTileColumns; ++i, strip += kPanelRows) {
        span.weights(tile, i).store(strip);
      }
    }
  }
}

template <typename Simd, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_strip(const PanelProduct &product, int64_t first_row,
                                                    int64_t begin, int64_t end,
                                                    const float *strip) {
  using Values = Column<Simd>;
  const float *x = product.x + first_row * product.inputs;
  std::array<Values, kRows> sums{};
  for (int64_t column = begin; column < end; ++column, strip += kPanelRows) {
    const Values w = Values::load(strip);
    QK_UNROLL
    for (int row = 0; row < kRows; ++row) {
      sums[row] = multiply_add(w, Values::broadcast(x[row * product.inputs + column]), sums[row]);
    }
  }
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    sums[row].add_to(product.sums + (first_row + row) * product.sums_stride);
  }
}

template <typename Simd>
void multiply_rows(const PanelProduct &product, int64_t begin, int64_t end, const Strip &strip) {
  for_each_row_block<Simd::kBlockedRows>(product.x_rows, [&]<int kRows>(int64_t row) {
    multiply_strip<Simd, kRows>(product, row, begin, end, strip.data());
  });
}

template <typename Simd, typename Decoder>
void blocked_kernel(const PanelProduct &product) {
  alignas(64) Strip strip;
  for (int64_t begin = 0; begin < product.inputs; begin += kStripInputs) {
    const int64_t end = std::min(begin + kStripInputs, product.inputs);
    decode_strip<Simd, Decoder>(product, begin, end, strip.data());
    multiply_rows<Simd>(product, begin, end, strip);
  }
}

}  // namespace qk::cpu
