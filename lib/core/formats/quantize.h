// Round-to-nearest quantization of one group, for both backends.
//
// A slightly narrower range than the group's extremes clips an outlier or two but gives every other
// weight a finer step, so a few ranges are tried, starting with the whole one. Errors are measured
// with the scale as it will be stored. Every operation is a single rounded one or an explicit fmaf,
// so the CPU and the GPU choose the same codes.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"

namespace qk {

struct QuantizeTask {
  Matrix weight;
  int bits = 0;
  int64_t group_size = 0;    // at most the number of columns
  uint8_t *codes = nullptr;  // dense [n, k]
  Matrix scales;             // [n, groups]
  uint8_t *zeros = nullptr;  // dense [n, groups]; null for symmetric codes
};

inline constexpr int64_t kQuantized = -1;

namespace quantize_detail {

inline constexpr int kRangesTried = 16;  // a whole number of SIMD registers

// For numbers only. Minding NaNs makes fminf and fmaxf library calls on x86.
QK_HOST_DEVICE float lesser(float a, float b) { return a < b ? a : b; }
QK_HOST_DEVICE float greater(float a, float b) { return a > b ? a : b; }

// rintf for magnitudes below 2^22, in a form that every compiler vectorizes.
QK_HOST_DEVICE float nearest_integer(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

struct Grid {
  float scale;
  float zero;
  float top_code;

  // The nearest code less the zero point.
  [[nodiscard]] QK_HOST_DEVICE float steps_to(float value) const {
    return lesser(greater(nearest_integer(value / scale), -zero), top_code - zero);
  }
};

// Of a group and of 0, so low <= 0 <= high.
struct Extremes {
  float low = 0;
  float high = 0;
};

// The grid that covers `fraction` of the range.
QK_HOST_DEVICE Grid make_grid(const QuantizeTask &task, Extremes range, float fraction) {
  const auto top_code = static_cast<float>((1 << task.bits) - 1);
  const auto middle = static_cast<float>(middle_code(task.bits));
  const bool symmetric = task.zeros == nullptr;
  const float step = symmetric ? greater(-range.low / middle, range.high / (middle - 1))
                               : range.high / top_code - range.low / top_code;
  const float smallest = task.scales.type == DType::kFloat16 ? 0x1p-24F : 0x1p-126F;
  const float scale = greater(round_to(task.scales.type, step * fraction), smallest);
  const float zero =
      symmetric ? middle : lesser(nearest_integer(-range.low * fraction / scale), top_code);
  return {scale, zero, top_code};
}

// The grid with the least squared error over columns begin..end. All are tried in one pass, which
// reads each weight once and lets a CPU give each grid a SIMD lane. Only if it is inlined is it
// compiled for its caller's instruction set.
[[gnu::always_inline]] QK_HOST_DEVICE Grid best_grid(const QuantizeTask &task, int64_t row,
                                                     int64_t begin, int64_t end, Extremes range) {
  // Each try gives up an eighth of a step at each end.
  const float narrowing = 0.125F / static_cast<float>(middle_code(task.bits));
  float scales[kRangesTried];
  float zeros[kRangesTried];
  float errors[kRangesTried] = {};
  Grid grid{};
  for (int i = 0; i < kRangesTried; ++i) {
    grid = make_grid(task, range, fmaf(static_cast<float>(i), -narrowing, 1.0F));
    scales[i] = grid.scale;
    zeros[i] = grid.zero;
  }

  // Errors are in units of the widest step, so that their squares neither overflow nor vanish.
  const float per_step = 1 / scales[0];
  for (int64_t column = begin; column < end; ++column) {
    asm volatile("");  // or GCC fuses pairs of columns, and then cannot vectorize the inner loop
    const float value = task.weight.load(row, column);
    for (int i = 0; i < kRangesTried; ++i) {
      const float steps = Grid{scales[i], zeros[i], grid.top_code}.steps_to(value);
      const float miss = fmaf(steps, scales[i], -value) * per_step;
      errors[i] = fmaf(miss, miss, errors[i]);
    }
  }

  float least_error = INFINITY;
  for (int i = kRangesTried - 1; i >= 0; --i) {  // a tie goes to the wider range
    if (errors[i] <= least_error) {
      least_error = errors[i];
      grid = {scales[i], zeros[i], grid.top_code};
    }
  }
  return grid;
}

}  // namespace quantize_detail

// Returns kQuantized, or a column whose value is not finite or is too large for the scale's type.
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
    range = {detail::lesser(range.low, value), detail::greater(range.high, value)};
  }
  if (!std::isfinite(detail::make_grid(task, range, 1.0F).scale)) {
    int64_t largest = begin;
    while (fabsf(weight.load(row, largest)) < detail::greater(-range.low, range.high)) {
      ++largest;
    }
    return largest;
  }

  const detail::Grid best = detail::best_grid(task, row, begin, end, range);
  uint8_t *codes = task.codes + row * weight.columns;
  for (int64_t column = begin; column < end; ++column) {
    codes[column] = static_cast<uint8_t>(best.steps_to(weight.load(row, column)) + best.zero);
  }
  task.scales.store(row, group, best.scale);
  if (task.zeros != nullptr) {
    task.zeros[row * task.scales.columns + group] = static_cast<uint8_t>(best.zero);
  }
  return kQuantized;
}

}  // namespace qk
