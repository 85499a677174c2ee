// Chooses how a product runs. It is a pure function of the device and the problem, and calls no
// CUDA.
#pragma once

#include <cstdint>

#include "lib/core/backend.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

struct Problem {
  WeightFormat format;
  DType x_type = DType::kNone;
  int64_t m = 0;
  bool x_aligned = false;  // both ends of every row, to kInputAlignment
};

// A larger workspace is avoided by multiplying in chunks of rows. One row may exceed this.
inline constexpr int64_t kStagingBudget = int64_t{32} << 20;

struct Plan {
  Tiling tiling;
  int64_t chunk_rows = 0;         // of x, for each launch
  int staged_rows = 1;            // for each of those: kTermRows if x is float32
  int64_t staged_row_stride = 0;  // 0 if x is read where it lies

  [[nodiscard]] bool stages_x() const { return staged_row_stride != 0; }
  [[nodiscard]] bool has_terms() const { return staged_rows > 1; }
  [[nodiscard]] int64_t workspace_bytes() const {
    return chunk_rows * staged_rows * staged_row_stride * 2;
  }
};

Plan plan_product(const DeviceLimits &device, const Problem &problem);

// The rest of a plan, around a tiling that a test or a sweep has chosen.
Plan plan_with_tiling(const Problem &problem, const Tiling &tiling);

// At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
int64_t workspace_bound(const WeightFormat &format, int64_t max_m);

GemmSummary summarize(const Problem &problem, const Plan &plan);

}  // namespace qk::cuda
