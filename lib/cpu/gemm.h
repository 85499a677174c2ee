// y = x * W^T + bias + addend, or x * W, cut into tasks for the threads.
//
// A task owns a rectangle of y and walks all the inputs for it, so no sum depends on the threads.
// It has buffers of its own, which spares the call a workspace and allocations:
//
//   for each slice of the inputs:  x -> float32, or on to int8
//                                  sums += slice of x * those weights
//   sums + bias + addend -> rounded once -> y
//
// Where there is room, x is rounded to int8 beforehand, for all tasks. A column map gathers x or,
// in a transposed product, scatters y.
#pragma once

#include "lib/core/backend.h"
#include "lib/cpu/gemm_plan.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/scratch.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

class Multiplier {
 public:
  // Up to `scratch_buffers` large tasks run at full speed at once. More work on their stacks.
  Multiplier(ThreadPool &pool, const KernelSet &kernels, bool batch_invariant, int scratch_buffers);

  [[nodiscard]] GemmPlan plan(const WeightFormat &format, const GemmCall &call) const;

  // The call has neither a norm nor an activation.
  void multiply(const PackedWeights &weights, const GemmCall &call);

 private:
  ThreadPool &pool_;
  const KernelSet &kernels_;
  bool batch_invariant_;
  Scratch scratch_;
};

}  // namespace qk::cpu
