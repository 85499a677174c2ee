// Random quantized weights of one shape, in enough copies to time, with their x and y.
#pragma once

#include <memory>
#include <vector>

#include "bench/options.h"
#include "bench/support.h"

namespace qk::bench {

class Workload {
 public:
  Workload(qk_context *context, const Options &options, Shape shape, int bits);

  // Median microseconds a call. Throws if the calls that it timed left a wrong result.
  [[nodiscard]] double time(int64_t m) const;

  [[nodiscard]] qk_gemm_plan plan(int64_t m) const;

  // Seconds to pack the same weights from pageable host memory.
  [[nodiscard]] double time_packing() const;

  // The packed size over that of the bare codes, scales and zero points.
  [[nodiscard]] double size_ratio() const;

 private:
  using Weights = std::unique_ptr<qk_weights, decltype(&qk_destroy_weights)>;

  [[nodiscard]] Weights pack(void *codes, void *scales, void *zeros) const;
  [[nodiscard]] qk_gemm_args arguments(int64_t m) const;
  [[nodiscard]] int64_t bare_bytes() const;
  void check_result(int64_t m) const;

  qk_context *context_;
  const Options &options_;
  Shape shape_;
  int bits_;
  int64_t group_columns_;
  int64_t groups_;
  DeviceMemory codes_;
  DeviceMemory scales_;
  DeviceMemory zeros_;
  DeviceMemory x_;
  DeviceMemory y_;
  std::vector<Weights> copies_;
};

}  // namespace qk::bench
