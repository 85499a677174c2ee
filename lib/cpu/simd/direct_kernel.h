// A SliceProduct for few rows of x, through the format's own multiply().
//
// That leaves out the offsets, which add offset * sum(x) for each run. Where an offset cancels a
// scaled code, two large sums would cancel too, and leave their errors. So each offset first gives
// as many whole steps as it can to the zero point. What remains is no larger than any weight.
// Two-level offsets are spared that: they are a group's least weight, and no larger than the
// others.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/segment_reader.h"

namespace qk::cpu {

template <typename Simd>
void move_offsets_to_zeros(Segment &segment, int bits) {
  using Floats = typename Simd::Floats;
  const Floats last_code = static_cast<float>((1 << bits) - 1) - Floats{};
  const Floats default_zero = segment.default_zero - Floats{};
  const bool has_zeros = std::exchange(segment.has_zeros, true);
  for (int i = 0, end = segment.runs * kStripRows; i < end; i += Simd::kLanes) {
    const auto scale = load_vector<Floats>(&segment.scales[i]);
    const auto offset = load_vector<Floats>(&segment.offsets[i]);
    const auto zero = has_zeros ? load_vector<Floats>(&segment.zeros[i]) : default_zero;
    Floats moved = zero - offset / scale;
    moved = moved > 0 ? moved : Floats{};  // also for the NaN of 0 / 0
    moved = moved < last_code ? moved : last_code;
    moved = moved + 0x1p23F - 0x1p23F;
    store_vector(moved, &segment.zeros[i]);
    store_vector(Simd::multiply_add(scale, moved - zero, offset), &segment.offsets[i]);
  }
}

template <typename Simd>
float sum_of(const float *x, int64_t count) {
  typename Simd::Floats lanes{};
  for (int64_t i = 0; i < count; i += Simd::kLanes) {
    lanes += load_vector<typename Simd::Floats>(x + i);
  }
  float sum = 0;
  QK_UNROLL
  for (int lane = 0; lane < Simd::kLanes; ++lane) {
    sum += lanes[lane];
  }
  return sum;
}

// The sum of offset * sum(x) over the segment's runs.
template <typename Simd>
Column<Simd> offset_terms(const Segment &segment, const float *run_sums, int64_t stride) {
  using Values = Column<Simd>;
  constexpr int kChains = 4;  // or each FMA would wait for the one before
  std::array<Values, kChains> chains{};
  for (int first = 0; first < segment.runs; first += kChains) {
    QK_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      if (const int run = first + chain; run < segment.runs) {
        chains[chain] = multiply_add(Values::load(&segment.offsets[run * kStripRows]),
                                     Values::broadcast(run_sums[run * stride]), chains[chain]);
      }
    }
  }
  return (chains[0] + chains[1]) + (chains[2] + chains[3]);
}

template <typename Simd>
[[gnu::flatten]] void direct_kernel(const SliceProduct &product) {
  const int64_t rows = product.rows;
  const ScaleFormat &scales = product.weights->format.scales;
  const int run_inputs = run_columns(product.weights->format);
  std::array<float, kMaxDirectFloats / kMinSpan> x_sums;  // [run][row]
  if (scales.has_offsets()) {
    float *sum = x_sums.data();
    for (int64_t input = 0; input < product.inputs.size; input += run_inputs) {
      const int64_t count = std::min<int64_t>(run_inputs, product.inputs.size - input);
      for (int64_t row = 0; row < rows; ++row) {
        *sum++ = sum_of<Simd>(product.x + row * product.x_stride + input, count);
      }
    }
  }

  for_each_segment<Simd>(product, [&](Segment &segment, int64_t output, int64_t input) {
    float *sums = product.sums_at(output);
    if (segment.has_offsets) {
      if (!scales.has_super_scales) {
        move_offsets_to_zeros<Simd>(segment, product.weights->bits);
      }
      const float *run_sums = &x_sums[input / run_inputs * rows];
      for (int64_t row = 0; row < rows; ++row) {
        offset_terms<Simd>(segment, run_sums + row, rows).add_to(sums + row * kStripRows);
      }
    }
    product.format.multiply(segment, product.x + input, product.x_stride, rows, sums);
  });
}

}  // namespace qk::cpu
