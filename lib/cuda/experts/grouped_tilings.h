// The ways to cut up a grouped product. The host cannot see the routing, so it plans for ids that
// are spread evenly. Any other routing gives the same results, and seldom more tasks.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// What one launch is expected to route.
struct Load {
  int64_t tokens;
  int top_k;
  int id_count;
  int experts;  // of those, the ones that are here

  [[nodiscard]] double choices() const;  // of the experts that are here
  [[nodiscard]] double touched() const;

  // Equally likely numbers of choices for an expert that has any, from the least to the most.
  using Counts = std::array<int, 16>;
  [[nodiscard]] Counts counts() const;
};

struct GroupedTiling {
  Tiling tiling;
  int piece_rows = 1;
  double cycles = 0;  // as estimated

  [[nodiscard]] bool gathers() const {
    const auto *persistent = std::get_if<wgmma::Tiling>(&tiling);
    return persistent != nullptr && persistent->gathers;
  }
};

struct GroupedProblem {
  WeightFormat format;
  Load load;
  int x_rows = 1;      // for each choice: kTermRows, or 1
  bool exact = false;  // as in candidate_tilings()
  bool sorted = true;
  bool batch_invariant = false;  // if so, it is sorted
  bool byte_x = false;           // may be used, where it is sorted; under invariance, it must
  bool may_gather = false;       // the rows are tokens, and lie as a kernel can read them
};

// Never empty, and the cheapest is first.
std::vector<GroupedTiling> grouped_tilings(const DeviceLimits &device,
                                           const GroupedProblem &problem);

}  // namespace qk::cuda
