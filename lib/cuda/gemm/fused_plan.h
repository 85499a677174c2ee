// y = x * W^T in one kernel, which decodes the weights as it multiplies. x that it cannot read
// where it lies first passes through the workspace.
#pragma once

#include "lib/cuda/gemm/plan.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

class FusedPlan final : public Plan {
 public:
  static constexpr int64_t kStagingBudget = int64_t{32} << 20;  // one row may exceed it

  // With the tiling that should be fastest, unless one is forced.
  FusedPlan(const DeviceLimits &device, const Problem &problem, const Tiling *forced = nullptr);

  // At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
  static int64_t workspace_bound(const WeightFormat &format, int64_t max_m);

  Tiling tiling;
  int staged_rows = 1;            // for each row of x: kTermRows if it is float32
  int64_t staged_row_stride = 0;  // 0 if x is read where it lies, or quantized

 private:
  void enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                     const Launcher &launcher) const override;
};

}  // namespace qk::cuda
