// How long a sorted, grouped product should take, with what its x needs first. The two are on one
// scale, and good for ranking tilings.
#pragma once

#include "lib/cuda/experts/grouped_tilings.h"

namespace qk::cuda {

double grouped_cycles(const DeviceLimits &device, const GroupedProblem &problem,
                      const wgmma::Tiling &tiling);

double grouped_cycles(const DeviceLimits &device, const GroupedProblem &problem,
                      const gemv::Tiling &tiling, int piece_rows);

// That sorting is expected to make, of up to so many rows each.
double expected_pieces(const GroupedProblem &problem, int most_rows);

}  // namespace qk::cuda
