// A made-up model in the plain layout, and what it should compute.
#pragma once

#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

constexpr int64_t kWidth = 1024;
constexpr int64_t kGroupSize = 128;
constexpr int64_t kGroups = kWidth / kGroupSize;

// A square matrix of 4-bit codes: W[i, j] = scales[i, g_idx[j]] * (codes[i, j] - 8).
struct StoredMatrix {
  std::vector<uint8_t> codes = std::vector<uint8_t>(kWidth * kWidth);
  std::vector<__half> scales = std::vector<__half>(kWidth * kGroups);
  std::vector<int32_t> g_idx = std::vector<int32_t>(kWidth);
  bool activation_order;  // the columns of a group are scattered

  StoredMatrix(std::mt19937 &random, bool scattered) : activation_order(scattered) {
    std::uniform_real_distribution<float> scale(0.002F, 0.007F);
    std::ranges::generate(codes, [&] { return random() % 16; });
    std::ranges::generate(scales, [&] { return __float2half(scale(random)); });
    std::ranges::generate(g_idx, [column = 0]() mutable { return column++ / kGroupSize; });
    if (scattered) {
      std::ranges::shuffle(g_idx, random);
    }
  }

  // x * W^T, for any number of rows.
  [[nodiscard]] std::vector<float> times(const std::vector<float> &x) const {
    std::vector<float> y(x.size());
    for (int64_t i = 0; i < kWidth; ++i) {
      for (int64_t j = 0; j < kWidth; ++j) {
        const float w = __half2float(scales[i * kGroups + g_idx[j]]) * (codes[i * kWidth + j] - 8);
        for (size_t row = 0; row < x.size(); row += kWidth) {
          y[row + i] += w * x[row + j];
        }
      }
    }
    return y;
  }
};

struct StoredLayer {
  StoredMatrix query, key, value, output;

  explicit StoredLayer(std::mt19937 &random)
      : query(random, false), key(random, false), value(random, false), output(random, true) {}
};

// How far `result` is from what the layers make of `input` in floats, relative to the latter.
inline double relative_error(const std::vector<StoredLayer> &layers,
                             const std::vector<__half> &input, const std::vector<__half> &result) {
  std::vector<float> hidden(input.size());
  std::ranges::transform(input, hidden.begin(), [](__half h) { return __half2float(h); });
  for (const StoredLayer &layer : layers) {
    std::ranges::transform(hidden, layer.output.times(layer.value.times(hidden)), hidden.begin(),
                           std::plus{});
  }
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < hidden.size(); ++i) {
    error = std::hypot(error, __half2float(result[i]) - hidden[i]);
    norm = std::hypot(norm, hidden[i]);
  }
  return error / norm;
}
