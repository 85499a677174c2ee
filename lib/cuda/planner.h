// Chooses how a product runs. It is a pure function of the device and the problem, and calls no
// CUDA.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>

#include "kernels/mma/launch.h"
#include "kernels/wgmma/launch.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

inline constexpr int kMaxCluster = 8;

struct DeviceLimits {
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may have
  // Clusters and dependent launch. They depend on the code that was loaded, not just on the card.
  bool has_clusters = false;
  bool has_wgmma = false;
  // For each size of cluster, how many run at once if each block needs a multiprocessor to itself.
  // A cluster lies within one group of multiprocessors, and the groups differ from card to card.
  std::array<int, kMaxCluster + 1> resident_clusters{};
};

struct Problem {
  WeightFormat format;
  DType x_type = DType::kNone;
  int64_t m = 0;
  bool x_aligned = false;  // every row, to kInputAlignment
};

// Larger x is staged and multiplied in slices of rows. One row may exceed this.
inline constexpr int64_t kStagingBudget = int64_t{32} << 20;

using Tiling = std::variant<mma::Tiling, wgmma::Tiling>;

struct Plan {
  Tiling tiling;
  int64_t slice_rows = 0;         // of x, for each launch
  int64_t staged_row_stride = 0;  // 0 if x is read where it lies

  [[nodiscard]] bool stages_x() const { return staged_row_stride != 0; }
  [[nodiscard]] int64_t workspace_bytes() const { return slice_rows * staged_row_stride * 2; }
};

Plan plan_product(const DeviceLimits &device, const Problem &problem);

// The rest of a plan, around a tiling that a test or a sweep has chosen.
Plan plan_with_tiling(const Problem &problem, const Tiling &tiling);

// At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
int64_t workspace_bound(const WeightFormat &format, int64_t max_m);

std::string describe(const Problem &problem, const Plan &plan);

}  // namespace qk::cuda
