// The product through cuBLAS: dequantize a chunk of W's rows into the workspace, and multiply.
#pragma once

#include "lib/cuda/gemm/cublas.h"
#include "lib/cuda/gemm/plan.h"

namespace qk::cuda {

// The workspace holds:   cuBLAS's own | a chunk of W | float32 sums, unless they go straight to y
class CublasPlan final : public Plan {
 public:
  static constexpr int64_t kWeightBudget = int64_t{128} << 20;
  static constexpr int64_t kSumsBudget = int64_t{96} << 20;
  static constexpr int64_t kMaxWorkspace = Cublas::kWorkspaceBytes + kWeightBudget + kSumsBudget;
  static constexpr int64_t kMaxK = int64_t{1} << 20;  // with more, a band of W would not fit

  explicit CublasPlan(const Problem &problem);

  // At least the workspace of any plan for up to max_m rows.
  static int64_t workspace_bound(const WeightFormat &format, int64_t max_m);

 private:
  void enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                     const Launcher &launcher) const override;

  bool with_gains_;  // which only finishing takes out
  bool direct_;      // cuBLAS writes y itself
  int64_t w_row_stride_;
  int64_t sums_at_;
};

}  // namespace qk::cuda
