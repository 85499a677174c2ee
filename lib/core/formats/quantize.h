// Round-to-nearest quantization of one group, for both backends.
//
// A slightly narrower range than the group's extremes clips an outlier or two but gives every other
// weight a finer step, so a few ranges are tried, starting with the whole one. Errors are measured
// with the scale as it will be stored. Every operation is a single rounded one or an explicit fmaf,
// so the CPU and the GPU choose the same codes.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/formats/format.h"
#include "lib/core/matrix.h"

namespace qk {

struct QuantizeTask {
  Matrix weight;
  FormatId format{};
  int64_t group_size = 0;    // at most the number of columns
  uint8_t *codes = nullptr;  // dense [n, k]; null asks only for the scales of whole ranges
  Matrix scales;             // [n, groups]
  uint8_t *zeros = nullptr;  // dense [n, groups]; null for symmetric codes
  float factor = 1;          // a power of two, by which the stored scales are to be multiplied
};

inline constexpr int64_t kQuantized = -1;

namespace quantize_detail {

inline constexpr int kRangesTried = 16;  // a whole number of SIMD registers

template <typename Format>
struct Grid {
  float scale;
  float zero;

  [[nodiscard]] QK_HOST_DEVICE uint32_t code_of(float value) const {
    if constexpr (Format::kTraits.has_zero_point) {
      return Format::nearest(nearest_integer(value / scale) + zero);  // ties ignore the zero point
    } else {
      return Format::nearest(value / scale);
    }
  }
};

// Of a group and of 0, so low <= 0 <= high.
struct Extremes {
  float low = 0;
  float high = 0;
};

// The scale as it will be stored. It is not finite if the type cannot hold it.
QK_HOST_DEVICE float stored_scale(DType type, float scale) {
  // Subnormal scales lie so far apart that the nearest one could clip many steps.
  const auto rounded_up = [scale](float unit) { return greater(ceilf(scale / unit), 1) * unit; };
  switch (type) {
    case DType::kFloat16:
      return scale < 0x1p-14F ? rounded_up(0x1p-24F) : round_to(type, scale);
    case DType::kFloat8E4M3:
      return scale < 0x1p-6F ? rounded_up(0x1p-9F) : e4m3_to_float(float_to_e4m3(scale));
    case DType::kFloat8E8M0:
      return e8m0_to_float(float_to_e8m0(greater(scale, 0x1p-126F)));
    default:
      return round_to(type, greater(scale, 0x1p-126F));
  }
}

// The grid that covers `fraction` of the range.
template <typename Format>
QK_HOST_DEVICE Grid<Format> make_grid(const QuantizeTask &task, Extremes range, float fraction) {
  constexpr FormatTraits kTraits = Format::kTraits;
  const auto default_zero = static_cast<float>(kTraits.default_zero());
  const float lowest = Format::value(Format::nearest(-kTraits.largest_value));
  const float highest = Format::value(Format::nearest(kTraits.largest_value));
  const bool symmetric = task.zeros == nullptr;
  const float step = symmetric ? greater(range.low / (lowest - default_zero),
                                         range.high / (highest - default_zero))
                               : range.high / highest - range.low / highest;
  const float scale = stored_scale(task.scales.type, step * fraction / task.factor) * task.factor;
  return {scale, symmetric ? default_zero
                           : lesser(nearest_integer(-range.low * fraction / scale), highest)};
}

// The grid with the least squared error over columns begin..end. All are tried in one pass, which
// reads each weight once and lets a CPU give each grid a SIMD lane. Only if it is inlined is it
// compiled for its caller's instruction set.
template <typename Format>
[[gnu::always_inline]] QK_HOST_DEVICE Grid<Format> best_grid(const QuantizeTask &task, int64_t row,
                                                             int64_t begin, int64_t end,
                                                             Extremes range) {
  // Each try gives up an eighth of a step at each end.
  constexpr float kNarrowing = 0.25F / (1 << Format::kTraits.bits);
  float scales[kRangesTried];
  float zeros[kRangesTried];
  float errors[kRangesTried] = {};
  Grid<Format> grid{};
  for (int i = 0; i < kRangesTried; ++i) {
    grid = make_grid<Format>(task, range, fmaf(static_cast<float>(i), -kNarrowing, 1.0F));
    scales[i] = grid.scale;
    zeros[i] = grid.zero;
  }

  // Errors are in units of the widest step, so that their squares neither overflow nor vanish.
  const float per_step = 1 / scales[0];
  for (int64_t column = begin; column < end; ++column) {
    asm volatile("");  // or GCC fuses pairs of columns, and then cannot vectorize the inner loop
    const float value = task.weight.load(row, column);
    for (int i = 0; i < kRangesTried; ++i) {
      const float steps =
          Format::value(Grid<Format>{scales[i], zeros[i]}.code_of(value)) - zeros[i];
      const float miss = fmaf(steps, scales[i], -value) * per_step;
      errors[i] = fmaf(miss, miss, errors[i]);
    }
  }

  float least_error = INFINITY;
  for (int i = kRangesTried - 1; i >= 0; --i) {  // a tie goes to the wider range
    if (errors[i] <= least_error) {
      least_error = errors[i];
      grid = {scales[i], zeros[i]};
    }
  }
  return grid;
}

}  // namespace quantize_detail

// Returns kQuantized, or a column whose value is not finite or is too large for the scale's type.
template <typename Format>
QK_HOST_DEVICE int64_t quantize_group(const QuantizeTask &task, int64_t row, int64_t group) {
  namespace detail = quantize_detail;
  const Matrix weight = task.weight;
  const int64_t begin = group * task.group_size;
  const int64_t end =
      begin + task.group_size < weight.columns ? begin + task.group_size : weight.columns;
  detail::Extremes range;
  for (int64_t column = begin; column < end; ++column) {
    const float value = weight.load(row, column);
    if (!std::isfinite(value)) {
      return column;
    }
    range = {lesser(range.low, value), greater(range.high, value)};
  }
  auto best = detail::make_grid<Format>(task, range, 1.0F);
  if (!std::isfinite(best.scale)) {
    int64_t largest = begin;
    while (fabsf(weight.load(row, largest)) < greater(-range.low, range.high)) {
      ++largest;
    }
    return largest;
  }

  if (task.codes != nullptr) {
    // The errors of 8-bit floats are relative, so a narrower range would gain them nothing.
    if constexpr (Format::kTraits.has_zero_point || Format::kTraits.bits < 8) {
      best = detail::best_grid<Format>(task, row, begin, end, range);
    }
    uint8_t *codes = task.codes + row * weight.columns;
    for (int64_t column = begin; column < end; ++column) {
      codes[column] = static_cast<uint8_t>(best.code_of(weight.load(row, column)));
    }
  }
  store_entry(task.scales.data, task.scales.type, task.scales.index(row, group),
              best.scale / task.factor);
  if (task.zeros != nullptr) {
    task.zeros[row * task.scales.columns + group] = static_cast<uint8_t>(best.zero);
  }
  return kQuantized;
}

}  // namespace qk
