// Plans for Hadamard transforms, which need no GPU.

#include <catch2/catch_test_macros.hpp>

#include "lib/cuda/hadamard.h"

namespace qk::cuda {
namespace {

TEST_CASE("every transform has a plan that any card can launch", "[hadamard][planner]") {
  for (const int order : hadamard::kOrders) {
    for (int64_t length = order; length <= hadamard::kMaxLength; length *= 2) {
      for (const int64_t rows : {1, 2, 7, 132, 133, 100000}) {
        CAPTURE(length, rows);
        const TransformPlan plan = plan_transform(132, rows, length, rows % 2 == 0);
        const transform::Split &split = plan.split;
        CHECK(int64_t{split.order} * split.parts * split.width == length);
        CHECK(split.shared_bytes() <= transform::kMaxSharedBytes);
        CHECK((plan.threads > 0 && plan.threads <= transform::kMaxThreads));
        CHECK(plan.threads % kWarpSize == 0);
        CHECK((plan.shares == 1 || (plan.shares > 1 && order > 1)));
      }
    }
  }
}

}  // namespace
}  // namespace qk::cuda
