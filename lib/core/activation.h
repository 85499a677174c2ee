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
  float alpha = 1;         // differs from 1 only for kSwigluOai
  float limit = INFINITY;  // finite only for gated weights

  [[nodiscard]] QK_HOST_DEVICE bool is_present() const { return kind != ActivationKind::kNone; }
  // Whether the sigmoid's argument is at most a cubic.
  [[nodiscard]] bool is_cubic() const {
    return is_present() && kind != ActivationKind::kGelu && kind != ActivationKind::kRelu2;
  }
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
  // The intrinsics would spend six more instructions on subnormals, which the 1 swamps.
  float exponential;
  float sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(exponential) : "f"(argument * -1.442695F));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + exponential));
  return v * sigmoid;
#else
  return v / (1 + std::exp(-argument));
#endif
}

QK_HOST_DEVICE float at_most(float v, float limit) {
#ifdef __CUDA_ARCH__
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(v) : "f"(limit));
  return v;
#else
  return v > limit ? limit : v;
#endif
}

// For weights that are not gated. The activation is present. Knowing that it is cubic gives the
// same bits from half the instructions.
template <bool kIsCubic = false>
QK_HOST_DEVICE float activate(const Activation &activation, float v) {
  constexpr float kTanhSlope = 1.5957691F;  // sqrt(8 / pi)
  const bool is_tanh = activation.kind == ActivationKind::kGeluTanh;
  const float linear = is_tanh ? kTanhSlope : activation.alpha;
  const float cubic = is_tanh ? 0.044715F * kTanhSlope : 0;
  const float exact = gelu_slope(v);
  const float slope =
      !kIsCubic && activation.kind == ActivationKind::kGelu ? exact : linear + cubic * v * v;
  const float smooth = times_sigmoid(v, v * slope);
  return !kIsCubic && activation.kind == ActivationKind::kRelu2 ? (v < 0 ? 0 : v * v) : smooth;
}

// For gated weights. The activation is present.
template <bool kIsCubic = false>
QK_HOST_DEVICE float activate(const Activation &activation, float gate, float up) {
  const float limit = activation.limit;
  const float shift = activation.kind == ActivationKind::kSwigluOai ? 1 : 0;
  const float clamped_up = -at_most(-at_most(up, limit), limit);
  return activate<kIsCubic>(activation, at_most(gate, limit)) * (clamped_up + shift);
}

}  // namespace qk
