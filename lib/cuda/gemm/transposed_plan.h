// The transposed product, y = x * W.
#pragma once

#include "kernels/gemm/transposed/launch.h"
#include "lib/cuda/gemm/plan.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// The workspace holds:   x, if it is staged | float32 sums, unless they go straight to y
class TransposedPlan final : public Plan {
 public:
  // Of each. One row may exceed it.
  static constexpr int64_t kBudget = int64_t{64} << 20;

  TransposedPlan(DeviceLimits device, const Problem &problem);

  // At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
  static int64_t workspace_bound(const WeightFormat &format, int64_t max_m);

  transposed::Tiling tiling;
  int panel_rows = 0;  // of x in a task; 0 without tensor cores

 private:
  void enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                     const Launcher &launcher) const override;

  bool stages_ = false;
  bool direct_ = false;  // the product writes y itself
  int64_t sums_at_ = 0;
};

}  // namespace qk::cuda
