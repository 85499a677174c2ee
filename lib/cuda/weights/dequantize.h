#pragma once

#include <cuda_runtime_api.h>

#include "lib/core/backend.h"

namespace qk::cuda {

// Writes rows of the weights to a float matrix, or their codes to an integer one. `first_row`
// begins a strip. With gains, each row is scaled to suit float16.
void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row = 0, bool with_gains = false);

// The call has a record for faults.
void enqueue_gather(const PackedWeights &weights, const GatherCall &call, cudaStream_t stream);

}  // namespace qk::cuda
