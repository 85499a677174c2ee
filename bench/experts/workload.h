// A random layer of gated experts, in enough copies to time, with its x, routing and y.
#pragma once

#include <memory>
#include <vector>

#include "bench/input.h"
#include "bench/options.h"
#include "bench/support.h"

namespace qk::bench {

// The top k of random normal logits, for each of the calls in a graph.
class Routings {
 public:
  static constexpr int kCount = 16;

  // If `skewed`, every other token has expert 0 among its choices.
  Routings(const Layer &layer, int64_t tokens, bool skewed);

  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] double mean_touched() const { return mean_touched_; }  // experts, by a call
  [[nodiscard]] const int32_t *ids(int call) const;
  [[nodiscard]] const float *weights(int call) const;

 private:
  int64_t tokens_;
  int64_t choices_;
  double mean_touched_ = 0;
  DeviceMemory ids_;
  DeviceMemory weights_;
};

// One projection of every expert. Each takes another window of the same random codes and scales.
struct Matrices {
  int64_t n;
  int64_t k;
  int64_t group_size;
  int bits;
  DType scale_type;
  const uint8_t *codes;
  const void *scales;
  qk_code_type code_type;
};

class MoeWorkload {
 public:
  MoeWorkload(qk_context *context, const Options &options, const Layer &layer, int bits);

  // Median microseconds a call. Throws if the calls that it timed left a wrong result.
  [[nodiscard]] double time(const Routings &routings) const;

  [[nodiscard]] qk_gemm_plan plan(int64_t tokens) const;
  [[nodiscard]] const qk_experts *experts() const { return copies_.front().get(); }

  // The packed size over that of the bare codes and scales.
  [[nodiscard]] double size_ratio() const;

 private:
  using Experts = std::unique_ptr<qk_experts, decltype(&qk_destroy_experts)>;

  [[nodiscard]] Matrices random_matrices(int64_t n, int64_t k, int bits);
  [[nodiscard]] qk_experts *pack(qk_context *context) const;
  [[nodiscard]] int64_t bare_bytes() const;
  [[nodiscard]] qk_moe_args arguments(int64_t tokens) const;
  void check_result(const Routings &routings, int call) const;

  const Options &options_;
  Layer layer_;
  std::vector<DeviceMemory> tensors_;
  Matrices up_;
  Matrices down_;
  Input x_;
  DeviceMemory y_;
  std::vector<Experts> copies_;
};

}  // namespace qk::bench
