// Plans and enqueues embedding bags. Plans are pure functions of the device and the call's sizes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/embedding/launch.h"
#include "lib/cuda/device.h"

namespace qk::cuda {

struct BagPlan {
  embedding::Chunking chunking;
  embedding::Sharing sharing;
  int combine_blocks = 0;

  [[nodiscard]] int64_t workspace_bytes() const {
    return int64_t{chunking.probes} * chunking.row_floats * size_of(DType::kFloat32);
  }
};

BagPlan plan_bags(int sm_count, const BagCall &call);

// At least the workspace of any plan with up to this many indices and columns.
int64_t bag_workspace_bound(int64_t index_count, int dim);

class CudaBags final : public EmbeddingBags {
 public:
  // Loads the kernels. Within a BlockingScope.
  explicit CudaBags(Device &device);

  [[nodiscard]] int64_t max_workspace_bytes(int64_t index_count, int dim) const override {
    return bag_workspace_bound(index_count, dim);
  }
  void pool(const BagCall &given, qk_stream stream) override;

 private:
  Device &device_;
};

}  // namespace qk::cuda
