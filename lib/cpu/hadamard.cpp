// A task takes one part of a row (lib/core/hadamard.h) through its own stack:
//
//   x -> folded -> a Walsh-Hadamard transform of each stretch -> mixed by H, a run at a time -> y

#include "lib/cpu/hadamard.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "lib/cpu/element.h"

namespace qk::cpu {
namespace {

constexpr int64_t kMaxFold = 8192;  // floats, which stay in the first-level cache
constexpr int64_t kRun = 256;       // neighbouring columns that are read or written at once

void add_multiple(float *sums, float factor, const float *values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    sums[i] += factor * values[i];
  }
}

void multiply(float *values, const float *factors, int64_t first, int64_t count) {
  if (factors != nullptr) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] *= factors[first + i];
    }
  }
}

// Compilers vectorize a maximum of integers, but not of floats.
float largest_magnitude(const float *values, int64_t count) {
  int32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    bits = std::max(bits, bit_cast<int32_t>(values[i]) & INT32_MAX);
  }
  return bit_cast<float>(bits);
}

template <typename Stride>
void butterflies(float *values, int64_t count, Stride stride) {
  for (float *low = values; low < values + count; low += 2 * stride) {
    for (int64_t i = 0; i < stride; ++i) {
      const float sum = low[i] + low[i + stride];
      low[i + stride] = low[i] - low[i + stride];
      low[i] = sum;
    }
  }
}

// Of each `width` values. The shortest strides vectorize only as constants.
template <int64_t kStride = 1>
void walsh_transform(float *values, int64_t count, int64_t width) {
  if constexpr (kStride > 8) {
    for (int64_t stride = kStride; stride < width; stride *= 2) {
      butterflies(values, count, stride);
    }
  } else if (kStride < width) {
    butterflies(values, count, std::integral_constant<int64_t, kStride>{});
    walsh_transform<2 * kStride>(values, count, width);
  }
}

class Transformer {
 public:
  Transformer(const KernelSet &kernels, const hadamard::Transform &call)
      : kernels_(kernels),
        call_(call),
        order_(hadamard::order_of(call.x.columns)),
        signs_(hadamard::all_signs()[hadamard::signs_index(order_, call.transposed)]),
        parts_(static_cast<int64_t>(
            std::bit_ceil(static_cast<uint64_t>(ceil_div(call.x.columns, kMaxFold))))),
        width_(call.x.columns / order_ / parts_),
        run_(std::min(width_, kRun)) {}

  [[nodiscard]] int64_t parts() const { return parts_; }

  void run(int64_t row, int64_t part) const {
    float folded[kMaxFold];
    const float peak = fold(row, part, folded);
    walsh_transform(folded, order_ * width_, width_);

    float factor = call_.factor / std::sqrt(static_cast<float>(call_.x.columns));
    if (call_.peaks_restored != nullptr) {
      factor *= call_.peaks_restored[row];
    }
    if (call_.peaks_removed != nullptr) {
      factor /= peak;
      if (part == 0) {
        call_.peaks_removed[row] = peak;
      }
    }
    for (int64_t at = 0; at < width_; at += run_) {
      for (int piece = 0; piece < order_; ++piece) {
        float sums[kRun];
        mix(piece, folded + at, factor, sums);
        finish(sums, row, column_of(piece, part, at));
      }
    }
  }

 private:
  [[nodiscard]] int64_t column_of(int piece, int64_t part, int64_t at) const {
    return (piece * parts_ + part) * width_ + at;
  }

  // Returns the row's peak.
  float fold(int64_t row, int64_t part, float *folded) const {
    std::fill_n(folded, order_ * width_, 0.0F);
    float peak = hadamard::kLeastPeak;
    for (int64_t column = 0; column < call_.x.columns; column += run_) {
      float values[kRun];
      read(call_.x, row, column, values);
      multiply(values, call_.before, column, run_);
      if (call_.peaks_removed != nullptr) {
        peak = std::max(peak, largest_magnitude(values, run_));
      }
      const int64_t stretch = column / width_;
      const bool negative = std::popcount(static_cast<uint64_t>(stretch & part)) % 2 != 0;
      add_multiple(folded + stretch / parts_ * width_ + column % width_, negative ? -1 : 1, values,
                   run_);
    }
    return peak;
  }

  void mix(int piece, const float *folded, float factor, float *sums) const {
    std::fill_n(sums, run_, 0.0F);
    for (int other = 0; other < order_; ++other) {
      add_multiple(sums, signs_.at(piece, other) * factor, folded + other * width_, run_);
    }
  }

  void finish(float *sums, int64_t row, int64_t column) const {
    multiply(sums, call_.after, column, run_);
    float terms[kRun];
    if (call_.bias.data != nullptr) {
      read(call_.bias, 0, column, terms);
      multiply(terms, call_.bias_factors, column, run_);
      add_multiple(sums, 1, terms, run_);
    }
    if (call_.addend.data != nullptr) {
      read(call_.addend, row, column, terms);
      add_multiple(sums, 1, terms, run_);
    }
    const Matrix &y = call_.y;
    if (y.column_stride == 1) {
      kernels_.narrow(sums, run_, y.type, element(y, row, column));
      return;
    }
    for (int64_t i = 0; i < run_; ++i) {
      y.store(row, column + i, sums[i]);
    }
  }

  void read(const Matrix &matrix, int64_t row, int64_t column, float *values) const {
    if (matrix.column_stride == 1) {
      kernels_.widen(element(matrix, row, column), matrix.type, run_, values);
      return;
    }
    for (int64_t i = 0; i < run_; ++i) {
      values[i] = matrix.load(row, column + i);
    }
  }

  const KernelSet &kernels_;
  const hadamard::Transform &call_;
  int order_;
  const hadamard::Signs &signs_;
  int64_t parts_;
  int64_t width_;  // of a stretch
  int64_t run_;
};

}  // namespace

void transform(ThreadPool &pool, const KernelSet &kernels, const hadamard::Transform &call) {
  const Transformer transformer(kernels, call);
  const int64_t parts = transformer.parts();
  const int64_t count = call.x.rows * parts;
  const int64_t task_size = ceil_div(kMaxFold, call.x.columns);
  pool.parallel_for(ceil_div(count, task_size), [&](int64_t task) {
    for (int64_t i = task * task_size; i < std::min(count, (task + 1) * task_size); ++i) {
      transformer.run(i / parts, i % parts);
    }
  });
}

}  // namespace qk::cpu
