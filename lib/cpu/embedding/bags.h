#pragma once

#include "lib/core/embedding/bags.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// One thread pools a whole bag, so the bits do not depend on the number of threads. A fault is
// thrown once every bag is done, unless the call has a record for it.
void embedding_bag(ThreadPool &pool, const KernelSet &kernels, const BagCall &call);

}  // namespace qk::cpu
