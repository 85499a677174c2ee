// Plans and enqueues Hadamard transforms.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/hadamard/launch.h"
#include "lib/core/backend.h"

namespace qk::cuda {

struct TransformPlan {
  transform::Split split;
  int threads;
  bool pairs_tiles = false;
  int shares = 1;
};

// A pure function, which calls no CUDA.
TransformPlan plan_transform(int sm_count, int64_t rows, int64_t length, bool has_before);

// Use it with its device current.
class Transforms {
 public:
  // Loads the kernels, and gives them their matrices.
  Transforms(Job &job, int sm_count, bool dependent_launch);

  void enqueue(const hadamard::Transform &call, cudaStream_t stream) const;

 private:
  int sm_count_;
  bool dependent_launch_;
  hadamard::Signs *signs_ = nullptr;
};

}  // namespace qk::cuda
