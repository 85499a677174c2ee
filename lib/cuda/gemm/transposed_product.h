// Carries out the plan of a transposed product.
#pragma once

#include <cuda_runtime_api.h>

#include "lib/cuda/gemm/transposed_plan.h"

namespace qk::cuda {

// The call's workspace is large enough for the plan.
void enqueue_transposed(const PackedWeights &weights, const GemmCall &call,
                        const TransposedPlan &plan, bool dependent_launch, cudaStream_t stream);

}  // namespace qk::cuda
