// A transposed SliceProduct: some columns from each of many strips. Lanes are now inputs.
//
//   direct    weights -> times 16 elements of x -> a register of sums a column -> transposed, added
//   blocked   weights -> transposed -> a panel, as the other blocked kernel multiplies it
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/blocked_kernel.h"

namespace qk::cpu {

// A register from each of kLanes places that lie `stride` apart, transposed.
template <typename Simd>
auto load_transposed(const float *source, int stride) {
  std::array<typename Simd::Floats, Simd::kLanes> square;
  QK_UNROLL
  for (int i = 0; i < Simd::kLanes; ++i) {
    square[i] = load_vector<typename Simd::Floats>(source + i * stride);
  }
  Simd::transpose(square);
  return square;
}

// Up to kMaxSpan outputs of some rows of x.
template <typename Simd, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_down(const SliceProduct &product,
                                                   SegmentReader<Simd> &reader, int64_t output,
                                                   int64_t x_row) {
  using Floats = typename Simd::Floats;
  constexpr int kRowsAhead = 4 * kStripRows;
  constexpr int kStride = kRows * Simd::kLanes;
  const Range inputs = product.inputs;
  const int64_t column = product.outputs.first + output;
  const int64_t columns = std::min<int64_t>(kMaxSpan, product.outputs.size - output);
  const float *x = product.x + x_row * product.x_stride;
  alignas(64) std::array<float, kMaxSpan * kStride> lane_sums;
  std::fill_n(lane_sums.begin(), columns * kStride, 0.0F);
  for (int64_t row = inputs.first; row < inputs.end(); row += kStripRows, x += kStripRows) {
    const Position next{std::min(row + kRowsAhead, inputs.end() - kStripRows), column};
    product.format.multiply_lanes[kRows - 1](reader.read({row, column}, columns, next), x,
                                             product.x_stride, lane_sums.data());
  }
  for (int64_t i = 0; i < columns; i += Simd::kLanes) {
    const int64_t lane = i % kStripRows;
    for (int row = 0; row < kRows; ++row) {
      float *sums = product.sums_at(output + i - lane) + (x_row + row) * kStripRows + lane;
      auto total = load_vector<Floats>(sums);
      for (const Floats &part :
           load_transposed<Simd>(&lane_sums[i * kStride + row * Simd::kLanes], kStride)) {
        total += part;
      }
      store_vector(total, sums);
    }
  }
}

template <typename Simd>
void transposed_direct_kernel(const SliceProduct &product) {
  SegmentReader<Simd> reader(*product.weights);
  for (int64_t output = 0; output < product.outputs.size; output += kMaxSpan) {
    for_each_row_block<kMaxLaneRows>(product.rows, [&]<int kRows>(int64_t row) {
      multiply_down<Simd, kRows>(product, reader, output, row);
    });
  }
}

// From [column][row] to [row][column].
template <typename Simd>
void transpose_step(const float *from, float *to) {
  for (int row = 0; row < kStripRows; row += Simd::kLanes) {
    for (int column = 0; column < kStepColumns; column += Simd::kLanes) {
      const auto square = load_transposed<Simd>(from + column * kStripRows + row, kStripRows);
      QK_UNROLL
      for (int i = 0; i < Simd::kLanes; ++i) {
        store_vector(square[i], to + (row + i) * kStepColumns + column);
      }
    }
  }
}

// Two panels are decoded at a time, since a segment of one would cost too much to begin.
inline constexpr int kDecodedOutputs = 2 * kPanelOutputs;

template <typename Simd>
[[gnu::flatten, gnu::noinline]] void decode_transposed_panels(const SliceProduct &product,
                                                              SegmentReader<Simd> &reader,
                                                              Range columns, float *panels) {
  const auto [outputs, inputs] = std::pair(product.outputs, product.inputs);
  alignas(64) std::array<float, kDecodedOutputs * kStripRows> weights;
  for (int64_t input = 0; input < inputs.size; input += kStripRows) {
    const Position next = columns.end() < outputs.end()
                              ? Position{inputs.first + input, columns.end()}
                              : Position{product.next_input + input, outputs.first};
    product.format.decode(reader.read({inputs.first + input, columns.first}, columns.size, next),
                          weights.data());
    for (int64_t step = 0; step < columns.size; step += kStepColumns) {
      transpose_step<Simd>(&weights[step * kStripRows],
                           panels + step * kMaxSpan + input * kStepColumns);
    }
  }
}

template <typename Simd>
void transposed_blocked_kernel(const SliceProduct &product) {
  SegmentReader<Simd> reader(*product.weights);
  NextX<Simd> next_x(product.next_x);
  alignas(64) std::array<float, kDecodedOutputs * kMaxSpan> panels;
  const Range outputs = product.outputs;
  for (int64_t first = outputs.first, end = 0; first < outputs.end(); first = end) {
    end = std::min(round_up(first + 1, kDecodedOutputs), outputs.end());  // as Segment requires
    decode_transposed_panels<Simd>(product, reader, {first, end - first}, panels.data());
    for (int64_t i = 0; i < end - first; i += kPanelOutputs) {
      multiply_panel<Simd>(product, first - outputs.first + i, &panels[i * kMaxSpan], next_x);
    }
  }
}

}  // namespace qk::cpu
