// Turns float32 sums in the workspace into y. It takes a grid of any size, and may be launched as a
// dependent of the kernel ahead.
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/kernel.h"

namespace qk::cuda {

// By one thread. The strides of sums are multiples of it.
inline constexpr int kFinishedColumns = 4;

struct FinishingArgs {
  Epilogue epilogue;
  Matrix sums;  // a row for each row of y
  // Each sum is in this many splits, that far apart, which are added in order.
  int splits = 1;
  int64_t split_stride = 0;
  const float *gains = nullptr;         // that the weights of each column had, if any
  const int32_t *column_map = nullptr;  // each one's column in y, unless it is its own
};

Kernel<FinishingArgs> finishing_kernel();

}  // namespace qk::cuda
