// A transposed SliceProduct: some columns from each of many strips. Lanes are now inputs.
//
//   direct    weights -> times 16 elements of x -> 16 sums for each column -> transposed, added
//   blocked   weights -> transposed -> a panel, as the other blocked kernel multiplies it
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/blocked_kernel.h"

namespace qk::cpu {

// Calls visit(row, column, that row's floats from that column on) for each register of a step that
// lies [column][row].
template <typename Simd, typename Visit>
void transpose_step(const float *step, const Visit &visit) {
  using Floats = typename Simd::Floats;
  for (int row = 0; row < kStripRows; row += Simd::kLanes) {
    for (int column = 0; column < kStepColumns; column += Simd::kLanes) {
      std::array<Floats, Simd::kLanes> square;
      QK_UNROLL
      for (int i = 0; i < Simd::kLanes; ++i) {
        square[i] = load_vector<Floats>(step + (column + i) * kStripRows + row);
      }
      Simd::transpose(square);
      QK_UNROLL
      for (int i = 0; i < Simd::kLanes; ++i) {
        visit(row + i, column, square[i]);
      }
    }
  }
}

// Up to kMaxSpan outputs of one row of x.
template <typename Simd>
[[gnu::flatten, gnu::noinline]] void multiply_down(const SliceProduct &product,
                                                   SegmentReader<Simd> &reader, int64_t output,
                                                   int64_t x_row) {
  using Floats = typename Simd::Floats;
  constexpr int kRowsAhead = 4 * kStripRows;
  const Range inputs = product.inputs;
  const int64_t column = product.outputs.first + output;
  const int64_t columns = std::min<int64_t>(kMaxSpan, product.outputs.size - output);
  const float *x = product.x + x_row * product.x_stride;
  alignas(64) std::array<float, kStripFloats> lane_sums;
  std::fill_n(lane_sums.begin(), columns * kStripRows, 0.0F);
  for (int64_t row = inputs.first; row < inputs.end(); row += kStripRows, x += kStripRows) {
    const Position next{std::min(row + kRowsAhead, inputs.end() - kStripRows), column};
    product.format.multiply_lanes(reader.read({row, column}, columns, next), x, lane_sums.data());
  }
  for (int64_t step = 0; step < columns; step += kStepColumns) {
    float *sums = product.sums_at(output + step) + x_row * kStripRows;
    transpose_step<Simd>(&lane_sums[step * kStripRows], [&](int /*row*/, int i, Floats part) {
      store_vector(load_vector<Floats>(sums + i) + part, sums + i);
    });
  }
}

template <typename Simd>
void transposed_direct_kernel(const SliceProduct &product) {
  SegmentReader<Simd> reader(*product.weights);
  for (int64_t output = 0; output < product.outputs.size; output += kMaxSpan) {
    for (int64_t row = 0; row < product.rows; ++row) {
      multiply_down<Simd>(product, reader, output, row);
    }
  }
}

template <typename Simd>
[[gnu::flatten, gnu::noinline]] void decode_transposed_panel(const SliceProduct &product,
                                                             SegmentReader<Simd> &reader,
                                                             int64_t output, Panel &panel) {
  const auto [outputs, inputs] = std::pair(product.outputs, product.inputs);
  const int64_t column = outputs.first + output;
  const int64_t columns = std::min<int64_t>(kPanelOutputs, outputs.size - output);
  alignas(64) std::array<float, kPanelOutputs * kStripRows> weights;
  for (int64_t input = 0; input < inputs.size; input += kStripRows) {
    const Position next = output + kPanelOutputs < outputs.size
                              ? Position{inputs.first + input, column + kPanelOutputs}
                              : Position{product.next_input + input, outputs.first};
    product.format.decode(reader.read({inputs.first + input, column}, columns, next),
                          weights.data());
    for (int64_t step = 0; step < columns; step += kStepColumns) {
      float *to = &panel[step * kMaxSpan + input * kStepColumns];
      transpose_step<Simd>(&weights[step * kStripRows],
                           [&](int row, int i, typename Simd::Floats floats) {
                             store_vector(floats, to + row * kStepColumns + i);
                           });
    }
  }
}

template <typename Simd>
void transposed_blocked_kernel(const SliceProduct &product) {
  SegmentReader<Simd> reader(*product.weights);
  NextX<Simd> next_x(product.next_x);
  Panel panel;
  if (product.outputs.size < kPanelOutputs) {
    std::fill(panel.begin() + kStripFloats, panel.end(), 0.0F);
  }
  for (int64_t output = 0; output < product.outputs.size; output += kPanelOutputs) {
    decode_transposed_panel<Simd>(product, reader, output, panel);
    multiply_panel<Simd>(product, output, panel, next_x);
  }
}

}  // namespace qk::cpu
