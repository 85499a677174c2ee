// Chooses how a product runs. It is a pure function of the problem and its constraints.
#pragma once

#include <cstdint>
#include <memory>

#include "lib/cuda/gemm/plan.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// What the card and the context's options allow.
struct Constraints {
  DeviceLimits device;
  int64_t cublas_min_m = 0;        // 0: never
  const Tiling *forced = nullptr;  // by a test or a sweep, for products that are not transposed

  bool operator==(const Constraints &) const = default;
};

std::shared_ptr<const Plan> plan_product(const Constraints &constraints, const Problem &problem);

// At least the workspace of any plan for up to max_m rows, with these or fewer stored columns.
int64_t workspace_bound(const Constraints &constraints, const WeightFormat &format, int64_t max_m);

}  // namespace qk::cuda
