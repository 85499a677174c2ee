// Gathers, pads and aligns rows of x into a workspace, for x that a product kernel cannot read as
// it lies. It may be launched as a dependent of the kernel ahead.
//
// A float32 is exactly the sum of three bfloat16, so each row of such an x becomes three rows of
// those *terms*. The tensor cores multiply them by whole codes without any rounding.
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

inline constexpr int kStagedColumns = 8;  // that one thread writes at a time
inline constexpr int kFloat32Terms = 3;
inline constexpr int kTermRows = 4;  // the last holds anything, and keeps the terms within a patch

// The grid is (rows of x, any number of blocks that share a row).
struct StagingArgs {
  Matrix x;
  const int32_t *column_map;  // null for the identity
  bool early_reads;           // of the map
  // Each block first copies its row, which must be aligned, to shared memory. That serves a warp's
  // scattered reads in a few cycles, where L1 takes one for each line.
  bool through_shared;
  Matrix staged;  // in stored columns; its row stride is a multiple of kStagedColumns
};

Kernel<StagingArgs> staging_kernel(DType x_type);

}  // namespace qk::cuda
