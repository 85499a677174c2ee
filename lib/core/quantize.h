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

inline constexpr int kRangesTried = 12;

struct Grid {
  float scale;
  float zero;
  float top_code;

  [[nodiscard]] QK_HOST_DEVICE float nearest_code(float value) const {
    return fminf(fmaxf(rintf(value / scale) + zero, 0.0F), top_code);
  }
};

// The grid that covers `fraction` of low..high, where low <= 0 <= high.
QK_HOST_DEVICE Grid make_grid(const QuantizeTask &task, float low, float high, float fraction) {
  const auto top_code = static_cast<float>((1 << task.bits) - 1);
  const auto middle = static_cast<float>(middle_code(task.bits));
  const bool symmetric = task.zeros == nullptr;
  const float step =
      symmetric ? fmaxf(-low / middle, high / (middle - 1)) : high / top_code - low / top_code;
  const float smallest = task.scales.type == DType::kFloat16 ? 0x1p-24F : 0x1p-126F;
  const float scale = fmaxf(round_to(task.scales.type, step * fraction), smallest);
  return {scale, symmetric ? middle : fminf(rintf(-low * fraction / scale), top_code), top_code};
}

}  // namespace quantize_detail

// Returns kQuantized, or a column whose value is not finite or is too large for the scale's type.
QK_HOST_DEVICE int64_t quantize_group(const QuantizeTask &task, int64_t row, int64_t group) {
  using quantize_detail::Grid;
  const Matrix &weight = task.weight;
  const int64_t begin = group * task.group_size;
  const int64_t end =
      begin + task.group_size < weight.columns ? begin + task.group_size : weight.columns;
  float low = 0;
  float high = 0;
  int64_t largest = begin;
  for (int64_t column = begin; column < end; ++column) {
    const float value = weight.load(row, column);
    if (!std::isfinite(value)) {
      return column;
    }
    largest = fabsf(value) > fmaxf(-low, high) ? column : largest;
    low = fminf(low, value);
    high = fmaxf(high, value);
  }

  const Grid whole = quantize_detail::make_grid(task, low, high, 1.0F);
  if (!std::isfinite(whole.scale)) {
    return largest;
  }
  // Each try gives up about a third of a step at each end.
  const float narrowing = 0.35F / static_cast<float>(middle_code(task.bits)) / 2;
  Grid best = whole;
  float least_error = INFINITY;
  for (int attempt = 0; attempt < quantize_detail::kRangesTried; ++attempt) {
    const Grid grid = quantize_detail::make_grid(
        task, low, high, fmaf(static_cast<float>(attempt), -narrowing, 1.0F));
    float error = 0;
    for (int64_t column = begin; column < end; ++column) {
      const float value = weight.load(row, column);
      // In units of the widest step, so that the square neither overflows nor vanishes.
      const float miss =
          fmaf(grid.nearest_code(value) - grid.zero, grid.scale, -value) / whole.scale;
      error = fmaf(miss, miss, error);
    }
    if (error < least_error) {
      least_error = error;
      best = grid;
    }
  }

  for (int64_t column = begin; column < end; ++column) {
    task.codes[row * weight.columns + column] =
        static_cast<uint8_t>(best.nearest_code(weight.load(row, column)));
  }
  task.scales.store(row, group, best.scale);
  if (task.zeros != nullptr) {
    task.zeros[row * task.scales.columns + group] = static_cast<uint8_t>(best.zero);
  }
  return kQuantized;
}

}  // namespace qk
