// The orthogonal transform U of QuIP#, which docs/e8p.md defines.
//
// A vector is cut into `order` pieces whose length is a power of two. Each piece gets a
// Walsh-Hadamard transform, and a Hadamard matrix H of that order mixes the pieces.
//
// Both backends may divide a row into `parts`, a power of two. Part p is the p-th stretch of every
// piece of the result. It is the transform of a vector `parts` times shorter, the *fold*: the sum
// over q of the q-th stretches of the input, each times (-1)^popcount(p & q). So parts need nothing
// from each other, and a row of any length is done in a little memory, in one pass.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "lib/core/matrix.h"

namespace qk::hadamard {

inline constexpr int64_t kMaxLength = int64_t{1} << 22;
inline constexpr std::array kOrders = {1, 12, 20, 28, 36, 52, 60, 108, 116, 124, 140, 156, 172};

// 0 for a length that has no transform.
int order_of(int64_t length);

// Refuses a length that has no transform, and lists those that have.
void require_length(int64_t length, std::string_view name);

// H or its transpose. A set bit stands for -1.
struct Signs {
  static constexpr int kRows = 192;  // whole operands of the tensor cores
  static constexpr int kRowWords = 6;

  uint32_t rows[kRows][kRowWords];

  [[nodiscard]] float at(int row, int column) const {
    return (rows[row][column / 32] >> column % 32 & 1) != 0 ? -1.0F : 1.0F;
  }
};

inline constexpr int kSignsCount = 2 * kOrders.size();
std::span<const Signs, kSignsCount> all_signs();
int signs_index(int order, bool transposed);

// For each row:   y = after * factor * U (before * x) + bias_factors * bias + addend,
//
// in float32, with products by element. x and y have any strides, and do not overlap. Whatever is
// null is left out.
struct Transform {
  Matrix x;
  Matrix y;
  bool transposed = false;
  float factor = 1;
  const float *before = nullptr;
  const float *after = nullptr;
  const float *bias_factors = nullptr;
  Matrix bias{};  // one row
  Matrix addend{};
  // A row's *peak* is the largest magnitude in before * x, or kLeastPeak. Dividing it out lets y be
  // float16 whatever the range of x. Only a call with `before` may ask for that.
  float *peaks_removed = nullptr;         // [rows]: y is divided by them, and they are written here
  const float *peaks_restored = nullptr;  // [rows]: they multiply `factor`
};

inline constexpr float kLeastPeak = 0x1p-100F;

}  // namespace qk::hadamard
