// One call of qk_gemm on guarded buffers, and its check against the reference.
//
//   check_product(context, {.n = 100, .k = 320, .bits = 8}, {.m = 3, .bias_type = QK_FLOAT16});
#pragma once

#include <iosfwd>
#include <string>

#include "tests/support/device_memory.h"
#include "tests/support/plain_weights.h"

namespace qk::test {

enum class Addend { kNone, kSeparate, kInPlace };

struct CallSpec {
  int64_t m = 8;
  bool transposed = false;
  qk_dtype x_type = QK_FLOAT16;
  qk_dtype y_type = 0;     // 0: x_type
  qk_dtype bias_type = 0;  // 0: no bias
  Addend addend = Addend::kNone;
  int64_t x_gap = 0;           // elements between rows
  int64_t y_gap = 0;           // likewise; a separate addend has twice as many
  int64_t x_shift = 0;         // elements from an aligned address
  int64_t y_shift = 0;         // likewise, and for the bias and the addend
  bool own_workspace = false;  // of just the size that qk_plan_gemm tells
  double x_mean = 0;
  uint64_t seed = 1;
  qk_dtype norm_gain_type = 0;  // 0: no norm
  qk_activation activation = 0;
  double alpha = 0;
  double limit = 0;
  qk_x_precision x_precision = 0;  // with one, fault() suits only x that rounding leaves as it is
};

std::ostream &operator<<(std::ostream &out, const CallSpec &spec);

// Makes no assertions, so any thread may use one. It refers to `weights`.
struct Product {
  // Without `x_values`, x is random.
  Product(qk_context *context, const qk_weights *weights, const CallSpec &spec,
          const HostMatrix &x_values = {});

  void enqueue(qk_stream stream = nullptr) const { ok(qk_gemm(packed, &args, stream)); }

  // Runs on the default stream and gives y.
  [[nodiscard]] HostMatrix run() const;

  // Puts back the first contents of y and the workspace.
  void reset() const;

  // After the call has run: what is wrong with its result, or "". Throws if a guard was written.
  [[nodiscard]] std::string fault(const PlainWeights &plain) const;

  const qk_weights *packed;
  DeviceMatrix x;
  DeviceMatrix y;
  DeviceMatrix bias;
  DeviceMatrix addend;
  DeviceMatrix norm_gain;
  DeviceBuffer workspace;
  qk_gemm_args args = sized<qk_gemm_args>();
};

// Each call as it is, and transposed.
std::vector<CallSpec> in_both_directions(const std::vector<CallSpec> &calls);

// Checks a product by `weights`, which should have the values of `plain`.
void check_product(qk_context *context, const qk_weights *weights, const PlainWeights &plain,
                   const CallSpec &call = {});

// Checks that `weights` dequantize to `plain`, and multiply like it at a small and a larger m.
void check_weights(qk_context *context, const qk_weights *weights, const PlainWeights &plain);

// Packs random weights once, and checks each call or, in a brief run, a sample of a long list.
void check_products(qk_context *context, const WeightsSpec &spec,
                    const std::vector<CallSpec> &calls);

inline void check_product(qk_context *context, const WeightsSpec &spec, const CallSpec &call = {}) {
  check_products(context, spec, {call});
}

}  // namespace qk::test
