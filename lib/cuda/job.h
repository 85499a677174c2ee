#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "lib/core/job.h"
#include "lib/cuda/runtime/pool.h"

namespace qk::cuda {

// A job on a stream of its own, so that it waits for no other work. The device stays current while
// the job lives.
std::unique_ptr<Job> start_job(int device, const Pool &pool, cudaStream_t callers_stream);

}  // namespace qk::cuda
