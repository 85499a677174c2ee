// Gathers, pads and aligns rows of x into a workspace, for x that a product kernel cannot read as
// it lies. It may be launched as a dependent of the kernel ahead.
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

inline constexpr int kStagedColumns = 8;  // that one thread writes

struct StagingArgs {
  Matrix x;
  const int32_t *column_map;  // null for the identity
  Matrix staged;              // in stored columns; its row stride is a multiple of kStagedColumns
};

Kernel<StagingArgs> staging_kernel();

}  // namespace qk::cuda
