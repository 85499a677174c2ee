#pragma once

#include <cuda_runtime_api.h>

namespace qk::cuda {

// Refuses memory that the device's kernels could not address in `stream`. The device need not be
// current.
void require_addressable(int device, const void *memory, const char *name, cudaStream_t stream);

}  // namespace qk::cuda
