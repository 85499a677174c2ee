// Random quantized weights of one shape, in enough copies to time, with their x and y.
#pragma once

#include <memory>
#include <vector>

#include "bench/input.h"
#include "bench/options.h"
#include "bench/support.h"
#include "lib/core/dtype.h"
#include "lib/import/ggml_types.h"

namespace qk::bench {

class Workload {
 public:
  Workload(qk_context *context, const Options &options, Shape shape, int bits,
           const ggml::Type *ggml_type = nullptr);

  // Median microseconds a call. Throws if the calls that it timed left a wrong result.
  [[nodiscard]] double time(int64_t m) const;

  // Likewise, to float16.
  [[nodiscard]] double time_dequantizing() const;

  [[nodiscard]] qk_gemm_plan plan(int64_t m) const;
  [[nodiscard]] const qk_weights *weights() const { return copies_.front().get(); }

  // For a caller that times several products together. It may change the arguments' matrices.
  [[nodiscard]] int copies() const { return static_cast<int>(copies_.size()); }
  [[nodiscard]] qk_gemm_args arguments(int64_t m) const;
  void multiply(int copy, const qk_gemm_args &args, qk_stream stream) const;
  void check_result(const qk_gemm_args &args) const {
    check_result(args, floats_.get(), DType::kFloat32);
  }

  // Seconds to pack the same weights from pageable host memory.
  [[nodiscard]] double time_packing() const;

  // The packed size over that of the bare codes, scales and zero points.
  [[nodiscard]] double size_ratio() const;

 private:
  static constexpr int64_t kWorkspaceBytes = int64_t{256} << 20;

  void dequantize(int copy, void *out, qk_dtype type, qk_stream stream) const;
  void check_result(const qk_gemm_args &args, void *weights, DType weights_type) const;

  qk_context *context_;
  Options options_;
  Shape shape_;
  int bits_;
  const ggml::Type *ggml_type_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t bare_bytes_ = 0;
  Input x_;
  DeviceMemory y_;
  DeviceMemory addend_;
  DeviceMemory gain_;
  DeviceMemory workspace_;
  DeviceMemory floats_;  // the weights, dequantized
  std::vector<Weights> copies_;
};

}  // namespace qk::bench
