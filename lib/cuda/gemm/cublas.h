// cuBLAS, opened at run time so that the library loads without it.
#pragma once

#include <cublas_v2.h>

#include <mutex>

#include "lib/core/matrix.h"

namespace qk::cuda {

class Cublas {
 public:
  static constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;  // what it asks for on Hopper

  // Make and destroy it within a BlockingScope.
  Cublas();
  ~Cublas();
  Cublas(const Cublas &) = delete;
  Cublas &operator=(const Cublas &) = delete;

  // Enqueues y = x * w^T with float32 sums. y has the type of x and w, or is float32.
  void multiply(const Matrix &x, const Matrix &w, const Matrix &y, void *workspace,
                cudaStream_t stream);

 private:
  std::mutex mutex_;  // the stream and the workspace are state of the handle
  cublasHandle_t handle_ = nullptr;
};

}  // namespace qk::cuda
