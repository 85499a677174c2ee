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

  // Seconds to pack the same weights from pageable host memory.
  [[nodiscard]] double time_packing() const;

  // The packed size over that of the bare codes, scales and zero points.
  [[nodiscard]] double size_ratio() const;

 private:
  using Weights = std::unique_ptr<qk_weights, decltype(&qk_destroy_weights)>;

  static constexpr int64_t kWorkspaceBytes = int64_t{256} << 20;

  [[nodiscard]] qk_gemm_args arguments(int64_t m) const;
  void dequantize(int copy, void *out, qk_dtype type, qk_stream stream) const;
  void check_result(int64_t m, void *weights, DType weights_type) const;

  qk_context *context_;
  const Options &options_;
  Shape shape_;
  int bits_;
  const ggml::Type *ggml_type_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t bare_bytes_ = 0;
  Input x_;
  DeviceMemory y_;
  DeviceMemory addend_;
  DeviceMemory workspace_;
  DeviceMemory floats_;  // the weights, dequantized
  std::vector<Weights> copies_;
};

}  // namespace qk::bench
