// Plans and enqueues embedding bags. Plans are pure functions of the device and the call's sizes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/embedding/launch.h"
#include "lib/core/embedding/bags.h"

namespace qk::cuda {

struct BagPlan {
  embedding::Chunking chunking;
  embedding::Sharing sharing;
  int combine_blocks = 0;

  [[nodiscard]] int64_t workspace_bytes() const {
    return int64_t{chunking.probes} * chunking.row_floats * size_of(DType::kFloat32);
  }
};

// With the device current.
void load_embedding_kernels();

BagPlan plan_bags(int sm_count, const BagCall &call);

// At least the workspace of any plan with up to this many indices and columns.
int64_t bag_workspace_bound(int64_t index_count, int dim);

// The call has a record for faults, and the plan's workspace.
void enqueue_bags(const BagCall &call, const BagPlan &plan, bool dependent_launch,
                  cudaStream_t stream);

}  // namespace qk::cuda
