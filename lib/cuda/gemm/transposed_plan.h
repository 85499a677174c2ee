// Chooses how a transposed product runs. Like planner.h, it calls no CUDA.
#pragma once

#include "kernels/gemm/transposed/launch.h"
#include "lib/core/backend.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// The workspace holds:   panels of x, unless it is float32 | sums, unless they go straight to y
struct TransposedPlan {
  // Of each. One row may exceed it.
  static constexpr int64_t kBudget = int64_t{64} << 20;

  transposed::Tiling tiling;
  bool direct = false;     // the product writes y itself
  int64_t chunk_rows = 0;  // of x, for each launch
  int panel_rows = 0;      // 0 for float32
  int64_t sums_at = 0;
  int64_t workspace_bytes = 0;

  [[nodiscard]] GemmSummary summary(const WeightFormat &format, const GemmCall &call) const;
};

TransposedPlan plan_transposed(const DeviceLimits &device, const WeightFormat &format,
                               const GemmCall &call);

// At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
int64_t transposed_workspace_bound(const WeightFormat &format, int64_t max_m);

}  // namespace qk::cuda
