#pragma once

#include <cuda_runtime_api.h>

#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

// Writes rows of the weights to a float matrix, or their codes to an integer one. `first_row`
// begins a strip. With gains, each row is scaled to suit float16.
void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row = 0, bool with_gains = false);

}  // namespace qk::cuda
