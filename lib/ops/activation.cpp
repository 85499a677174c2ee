#include "lib/ops/activation.h"

#include "lib/core/error.h"
#include "lib/ops/operands.h"

namespace qk {

static_assert(ActivationKind{QK_ACTIVATION_SILU} == ActivationKind::kSilu &&
              ActivationKind{QK_ACTIVATION_GELU_TANH} == ActivationKind::kGeluTanh &&
              ActivationKind{QK_ACTIVATION_GELU} == ActivationKind::kGelu &&
              ActivationKind{QK_ACTIVATION_SWIGLU_OAI} == ActivationKind::kSwigluOai &&
              ActivationKind{QK_ACTIVATION_RELU2} == ActivationKind::kRelu2);

Activation read_activation(qk_activation kind, double alpha, double limit, bool gated) {
  constexpr Activation kGptOss{ActivationKind::kSwigluOai, 1.702F, 7};
  const bool is_oai = kind == QK_ACTIVATION_SWIGLU_OAI;
  require(kind >= 0 && kind <= QK_ACTIVATION_RELU2, "activation is ", kind,
          ", but must be a QK_ACTIVATION_* constant, or 0");
  require(kind != 0 || !gated,
          "there is no activation, but gated weights need one to join the gate and up");
  require(!is_oai || gated, "activation is swiglu_oai, which needs gated weights");
  require(alpha == 0 || is_oai, "alpha is ", alpha, ", but only swiglu_oai takes one");
  require(limit == 0 || gated, "limit is ", limit, ", but only gated weights take one");

  Activation activation = is_oai ? kGptOss : Activation{ActivationKind{kind}};
  if (alpha != 0) {
    activation.alpha = positive_float(alpha, "alpha");
  }
  if (limit != 0) {
    activation.limit = limit == INFINITY ? INFINITY : positive_float(limit, "limit");
  }
  return activation;
}

}  // namespace qk
