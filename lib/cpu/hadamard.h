#pragma once

#include "lib/core/hadamard.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

void transform(ThreadPool &pool, const KernelSet &kernels, const hadamard::Transform &call);

}  // namespace qk::cpu
