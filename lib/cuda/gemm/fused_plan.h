// Carries out a plan.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gemm/finishing.h"
#include "lib/core/backend.h"
#include "lib/cuda/gemm/planner.h"

namespace qk::cuda {

Problem problem_of(const PackedWeights &weights, const GemmCall &call);

// For some of the call's rows of x.
Product product_of(const PackedWeights &weights, const GemmCall &call, int64_t first_row,
                   int64_t rows);

// The call's workspace is large enough for the plan.
void enqueue_product(const PackedWeights &weights, const GemmCall &call, const Plan &plan,
                     bool dependent_launch, cudaStream_t stream);

void enqueue_finishing(const FinishingArgs &args, bool dependent_launch, cudaStream_t stream);

}  // namespace qk::cuda
