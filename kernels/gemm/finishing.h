// Turns float32 sums in the workspace into y. It takes a grid of any size, and may be launched as a
// dependent of the kernel ahead.
#pragma once

#include "kernels/gemm/product.h"
#include "kernels/kernel.h"

namespace qk::cuda {

inline constexpr int kFinishedColumns =
    4;  // by one thread; the strides of sums are multiples of it

struct FinishingArgs {
  Product product;
  Matrix sums;  // a row for each row of y
  // Each sum is in this many terms, that far apart, which are added in order.
  int terms = 1;
  int64_t term_stride = 0;
  bool with_gains = false;              // the weights of each column had their gain
  int64_t first_column = 0;             // in y
  const int32_t *column_map = nullptr;  // or else each one's column in y
};

Kernel<FinishingArgs> finishing_kernel();

}  // namespace qk::cuda
