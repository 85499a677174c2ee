#pragma once

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// The base of an operation that runs a backend's kernels on its threads.
template <typename Interface>
class OnThreads : public Interface {
 public:
  OnThreads(ThreadPool &pool, const KernelSet &kernels) : pool_(pool), kernels_(kernels) {}

 protected:
  ThreadPool &pool_;
  const KernelSet &kernels_;
};

}  // namespace qk::cpu
