// A norm before a product and an activation after it, a chunk of rows at a time:
//
//   x -> normalized -> float32 x -> the plain product -> float32 sums -> activated -> y
//
// Both passes are short beside the product, so its kernels know of neither.
#pragma once

#include <cstdint>
#include <functional>

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// 0 if the call has neither a norm nor an activation.
int64_t fusion_workspace_bytes(const WeightFormat &format, const GemmCall &call);

int64_t max_fusion_workspace_bytes(const WeightFormat &format, int64_t max_m);

// Runs any call, through `multiply`, which gets calls with neither a norm nor an activation.
void run_fused(ThreadPool &pool, const KernelSet &kernels, const WeightFormat &format,
               const GemmCall &call, const std::function<void(const GemmCall &)> &multiply);

}  // namespace qk::cpu
