#include "lib/cuda/runtime/fault_record.h"

#include <atomic>

#include "kernels/embedding/launch.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

FaultRecord::FaultRecord() {
  check(cudaHostAlloc(reinterpret_cast<void **>(&record_), sizeof *record_, cudaHostAllocMapped),
        "allocating the record of faults");
  *record_ = {};
}

FaultRecord::~FaultRecord() {
  cudaFreeHost(record_);  // waits for kernels that may still write to it
}

void FaultRecord::report() {
  const std::scoped_lock lock(mutex_);
  const std::atomic_ref kind(record_->kind);
  if (const qk_fault_kind seen = kind; seen != QK_FAULT_NONE && seen != embedding::kFaultClaimed) {
    const qk_fault fault = *record_;
    kind = QK_FAULT_NONE;
    fail_with(fault);
  }
}

}  // namespace qk::cuda
