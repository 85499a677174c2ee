// y = x * W^T + bias + addend, or x * W, cut into tasks for the threads.
//
// A task owns a rectangle of y and walks all the inputs for it, so no sum depends on the threads.
// It works on its own stack, which spares the call a workspace, allocations and barriers:
//
//   for each slice of the inputs:  x -> float32
//     for each 16 outputs:         sums += slice of x * those weights
//   sums + bias + addend -> rounded once -> y
//
// A column map gathers x or, in a transposed product, scatters y.
#pragma once

#include <cstdint>

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// Only task_outputs depends on the number of threads.
struct GemmPlan {
  Method method;
  int64_t task_rows;     // of x and y
  int64_t task_outputs;  // a multiple of 16
  int64_t slice_inputs;  // a multiple of kMaxSpan
};

// An invariant product is always blocked, since that adds in the same order for any rows.
GemmPlan plan_gemm(const WeightFormat &format, int64_t m, bool transposed, int threads,
                   bool batch_invariant = false);

// The call has neither a norm nor an activation.
void gemm(ThreadPool &pool, const KernelSet &kernels, const PackedWeights &weights,
          const GemmCall &call, bool batch_invariant = false);

}  // namespace qk::cpu
