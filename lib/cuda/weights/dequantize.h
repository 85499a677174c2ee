#pragma once

#include <cuda_runtime_api.h>

#include "lib/core/backend.h"

namespace qk::cuda {

// Writes W to a float matrix, or its codes to an integer one.
void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream);

// Writes some rows in the order in which they are stored. `first_row` begins a strip. With gains,
// each row is scaled to suit float16.
void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row, bool with_gains);

// The call has a record for faults.
void enqueue_gather(const PackedWeights &weights, const GatherCall &call, cudaStream_t stream);

}  // namespace qk::cuda
