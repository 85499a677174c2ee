#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/device.h"
#include "lib/cuda/gemm/cublas.h"
#include "lib/cuda/gemm/planner.h"

namespace qk::cuda {

// Make and destroy it within a BlockingScope.
class CudaProducts final : public Products {
 public:
  CudaProducts(Device &device, const Options &options);

  // The most workspace that a context with these options should keep between calls.
  static int64_t usual_workspace_bytes(const Options &options);

  // For when CUDA has shut down or failed. It refuses what follows, but cuBLAS might crash.
  void abandon_cublas() { [[maybe_unused]] const Cublas *abandoned = cublas_.release(); }

  void prepare(FormatId format, qk_stream stream) override;
  [[nodiscard]] int64_t payload_bytes(const WeightFormat &format) const override;
  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &format,
                                            int64_t max_m) const override;
  [[nodiscard]] GemmSummary summarize(const PackedWeights &weights,
                                      const GemmCall &call) const override;
  void gemm(const PackedWeights &weights, const GemmCall &given, qk_stream stream) override;
  void dequantize(const PackedWeights &weights, const Matrix &out, qk_stream stream) override;
  void gather_rows(const PackedWeights &weights, const GatherCall &given,
                   qk_stream stream) override;

 private:
  Device &device_;
  Constraints constraints_;
  bool batch_invariant_;
  std::vector<std::atomic<bool>> loaded_;  // for each format
  std::unique_ptr<Cublas> cublas_;
};

}  // namespace qk::cuda
