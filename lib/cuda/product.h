// Carries out a plan.
#pragma once

#include <cuda_runtime_api.h>

#include "lib/core/backend.h"
#include "lib/cuda/planner.h"

namespace qk::cuda {

Problem problem_of(const PackedWeights &weights, const GemmCall &call);

// The call's workspace is large enough for the plan.
void enqueue_product(const PackedWeights &weights, const GemmCall &call, const Plan &plan,
                     bool dependent_launch, cudaStream_t stream);

}  // namespace qk::cuda
