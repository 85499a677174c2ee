// The activations that may follow a product, for both backends.
//
// All but relu2 are v * sigmoid(v * slope), so that the many kernels that inline them hold one
// exponential and one division. A NaN stays one.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/arithmetic.h"

namespace qk {

// The values of qk_activation.
enum class ActivationKind : int32_t { kNone = 0, kSilu, kGeluTanh, kGelu, kSwigluOai, kRelu2 };

struct Activation {
  ActivationKind kind = ActivationKind::kNone;
  float alpha = 1;         // another only for kSwigluOai
  float limit = INFINITY;  // another only for gated weights

  [[nodiscard]] QK_HOST_DEVICE bool is_present() const { return kind != ActivationKind::kNone; }
};

// The normal distribution function is within 3e-8 of sigmoid(v * this), by a minimax fit.
QK_HOST_DEVICE float gelu_slope(float v) {
  const float square = v * v;
  float slope = 3.5123513e-9F * square - 2.64527e-7F;
  slope = slope * square + 7.929492e-6F;
  slope = slope * square - 1.10612404e-4F;
  slope = slope * square - 6.518992e-5F;
  slope = slope * square + 7.266617e-2F;
  return slope * square + 1.5957699F;
}

QK_HOST_DEVICE float times_sigmoid(float v, float argument) {
#ifdef __CUDA_ARCH__
  return __fdividef(v, 1 + __expf(-argument));
#else
  return v / (1 + std::exp(-argument));
#endif
}

// For weights that are not gated. The activation is present.
QK_HOST_DEVICE float activate(const Activation &activation, float v) {
  constexpr float kTanhSlope = 1.5957691F;  // sqrt(8 / pi)
  const bool is_tanh = activation.kind == ActivationKind::kGeluTanh;
  const float linear = is_tanh ? kTanhSlope : activation.alpha;
  const float cubic = is_tanh ? 0.044715F * kTanhSlope : 0;
  const float exact = gelu_slope(v);
  const float slope = activation.kind == ActivationKind::kGelu ? exact : linear + cubic * v * v;
  const float smooth = times_sigmoid(v, v * slope);
  return activation.kind == ActivationKind::kRelu2 ? (v < 0 ? 0 : v * v) : smooth;
}

// For gated weights. The activation is present.
QK_HOST_DEVICE float activate(const Activation &activation, float gate, float up) {
  const float limit = activation.limit;
  const float shift = activation.kind == ActivationKind::kSwigluOai ? 1 : 0;
  const float clamped_up = up > limit ? limit : (up < -limit ? -limit : up);
  return activate(activation, gate > limit ? limit : gate) * (clamped_up + shift);
}

}  // namespace qk
