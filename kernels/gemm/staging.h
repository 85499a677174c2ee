// Gathers, pads, aligns and normalizes rows of x into a workspace, for x that a product kernel
// cannot read as it lies. Each kernel may be launched as a dependent of the kernel ahead.
#pragma once

#include <cstdint>

#include "kernels/gemm/norm.h"
#include "kernels/gemm/product.h"

namespace qk::cuda {

inline constexpr int kStagedColumns = 8;  // a *piece*, which one thread writes at a time

struct StagingArgs {
  Matrix x;
  const int32_t *column_map;  // null for the identity
  bool early_reads;           // of the map
  Matrix staged;              // in stored columns; its row stride is a multiple of kStagedColumns
};

// The grid is (a thread for each piece of a row, rows of x).
Kernel<StagingArgs> staging_kernel(DType x_type);

// For aligned rows of 16-bit x. A CTA takes a row, and first copies it to shared memory, which
// serves a warp's scattered reads in a few cycles where L1 takes one for each line.
Kernel<StagingArgs> shared_staging_kernel();

// For kernels that give each row a CTA.
struct RowArgs {
  StagingArgs staging;
  Norm norm;
  bool in_runs;  // x's rows and the gain are aligned, and whole pieces
};

Kernel<RowArgs> normalizing_kernel();

}  // namespace qk::cuda
