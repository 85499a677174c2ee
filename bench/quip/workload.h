// A random whole QuIP# layer of one shape, in enough copies to time, with its x and y.
//
// Each time is in median microseconds a call. What the timed calls left in the first and the last
// row of y is compared with a CPU context's result, and a difference throws.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "bench/options.h"
#include "bench/support.h"

namespace qk::bench {

class LayerWorkload {
 public:
  LayerWorkload(qk_context *context, const Options &options, Shape shape, qk_codebook codebook);

  [[nodiscard]] double time_layer(int64_t m, bool own_workspace) const;

  // The product in the layer's middle, alone.
  [[nodiscard]] double time_bare(int64_t m) const;

  // For a length of n or k.
  [[nodiscard]] double time_transform(int64_t m, int64_t length) const;

  // From floats in device memory: the microseconds, and the squared error over their variance.
  [[nodiscard]] std::pair<double, double> time_quantizing() const;

 private:
  using RowOnCpu = std::function<qk_status(const void *x, float *y)>;

  struct Copies {
    Weights on_cpu{nullptr, qk_destroy_weights};
    std::vector<DeviceMemory> blocks;
    std::vector<Weights> on_gpu;
  };

  [[nodiscard]] Copies pack(const std::vector<qk_tensor> &tensors) const;
  [[nodiscard]] double time_product(const Copies &copies, int64_t m, bool own_workspace) const;
  void check_rows(const DeviceMemory &all_x, const DeviceMemory &all_y, int64_t m, Shape shape,
                  const RowOnCpu &on_cpu) const;

  qk_context *context_;
  Context cpu_;
  const Options &options_;
  Shape shape_;
  qk_codebook codebook_;
  DeviceMemory x_;
  DeviceMemory y_;
  Copies bare_;
  Copies layer_;
};

}  // namespace qk::bench
