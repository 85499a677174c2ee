// y = x * W^T + bias + addend, cut into tasks for the threads.
//
// A task owns a rectangle of y and walks the whole of k for it, so no sum depends on the threads.
// It works on its own stack, which spares the call a workspace, allocations and barriers:
//
//   for each slice of columns:  x -> gathered through the column map -> float32
//     for each panel:           sums += slice of x * slice of the panel
//   sums + bias + addend -> rounded once -> y
#pragma once

#include <cstdint>

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// Only task_outputs depends on the number of threads.
struct GemmPlan {
  Method method;
  int64_t task_rows;      // of x and y
  int64_t task_outputs;   // columns of y; whole panels
  int64_t slice_columns;  // of x and W; a multiple of kMaxSpan
};

GemmPlan plan_gemm(const WeightFormat &format, int64_t m, int threads);

void gemm(ThreadPool &pool, const KernelSet &kernels, const PackedWeights &weights,
          const GemmCall &call);

}  // namespace qk::cpu
