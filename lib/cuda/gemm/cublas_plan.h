// The product through cuBLAS: dequantize a chunk of W's rows into the workspace, and multiply.
#pragma once

#include "lib/core/backend.h"
#include "lib/cuda/gemm/cublas.h"

namespace qk::cuda {

// The workspace holds:   cuBLAS's own | a chunk of W | float32 sums, unless they go straight to y
struct CublasPlan {
  static constexpr int64_t kWeightBudget = int64_t{128} << 20;
  static constexpr int64_t kSumsBudget = int64_t{96} << 20;
  static constexpr int64_t kMaxWorkspace = Cublas::kWorkspaceBytes + kWeightBudget + kSumsBudget;
  static constexpr int64_t kMaxK = int64_t{1} << 20;  // with more, a band of W would not fit

  bool direct;  // cuBLAS writes y itself
  int64_t w_rows;
  int64_t w_row_stride;
  int64_t x_rows;
  int64_t sums_at;
  int64_t workspace_bytes;  // never less for a larger m

  CublasPlan(const WeightFormat &format, int64_t m, bool writes_y);

  [[nodiscard]] GemmSummary summary(const WeightFormat &format, int64_t m) const;
};

CublasPlan plan_cublas(const WeightFormat &format, const GemmCall &call);

// The call's workspace is large enough for the plan.
void enqueue_cublas_product(Cublas &cublas, const PackedWeights &weights, const GemmCall &call,
                            const CublasPlan &plan, cudaStream_t stream);

}  // namespace qk::cuda
