// What the operations of one CUDA context share. Make and destroy it within a BlockingScope.
#pragma once

#include "lib/core/backend.h"
#include "lib/cuda/gemm/tilings.h"
#include "lib/cuda/runtime/fault_records.h"
#include "lib/cuda/runtime/pool.h"

namespace qk::cuda {

struct Device {
  int index;
  DeviceLimits limits;
  bool dependent_launch;
  Pool pool;
  FaultRecords faults{};  // after the pool: destroying them waits for the work that uses it

  // Checks the caller's workspace or, if there is none, lends the call one from the pool.
  template <typename Call>
  Pool::Buffer provide_workspace(Call &call, int64_t needed, cudaStream_t stream,
                                 const char *query) const {
    if (call.workspace != nullptr || needed == 0) {
      require_workspace_bytes(call.workspace_bytes, needed, query);
      return nullptr;
    }
    Pool::Buffer pooled = pool.allocate(needed, stream);
    call.workspace = pooled.get();
    return pooled;
  }

  // The caller's own record if it has one.
  qk_fault *fault_record(qk_fault *callers, cudaStream_t stream) {
    return callers != nullptr ? callers : faults.record_for(stream);
  }
};

}  // namespace qk::cuda
