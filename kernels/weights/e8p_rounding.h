#pragma once

#include "kernels/kernel.h"
#include "lib/core/formats/e8p_rounding.h"

namespace qk::cuda {

// A thread for each run of eight values, in a grid of any size.
Kernel<e8p::RoundingTask> rounding_kernel();

}  // namespace qk::cuda
