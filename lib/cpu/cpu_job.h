#pragma once

#include <memory>

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// The pool and the kernels must outlive the job.
std::unique_ptr<Job> make_job(ThreadPool &pool, const KernelSet &kernels);

}  // namespace qk::cpu
