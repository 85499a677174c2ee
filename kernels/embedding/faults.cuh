#pragma once

#include "kernels/embedding/launch.h"

namespace qk::cuda::embedding {

// Writes a fault to a record that has none. The host may be watching it, so the kind comes last.
struct ReportFault {
  qk_fault *record;
  int feature;

  __device__ void operator()(qk_fault_kind kind, int64_t position, int64_t value) const {
    volatile qk_fault &fault = *record;
    if (fault.kind == QK_FAULT_NONE &&
        atomicCAS(&record->kind, QK_FAULT_NONE, kFaultClaimed) == QK_FAULT_NONE) {
      fault.position = position;
      fault.value = value;
      fault.feature = feature;
      __threadfence_system();
      fault.kind = kind;
    }
  }
};

}  // namespace qk::cuda::embedding
