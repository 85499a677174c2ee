// Plans and enqueues Hadamard transforms.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/hadamard/launch.h"
#include "lib/cuda/device.h"

namespace qk::cuda {

struct TransformPlan {
  transform::Split split;
  int threads;
  bool pairs_tiles = false;
  int shares = 1;
};

// A pure function, which calls no CUDA.
TransformPlan plan_transform(int sm_count, int64_t rows, int64_t length, bool has_before);

class CudaTransforms final : public Transforms {
 public:
  // Loads the kernels, and gives them their matrices. Within a BlockingScope.
  CudaTransforms(const Device &device, bool batch_invariant);

  void apply(const hadamard::Transform &call, qk_stream stream) override;

 private:
  const Device &device_;
  bool batch_invariant_;
  hadamard::Signs *signs_ = nullptr;
};

}  // namespace qk::cuda
