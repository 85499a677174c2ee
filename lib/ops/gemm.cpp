#include "lib/ops/gemm.h"

#include "lib/core/error.h"
#include "lib/ops/activation.h"
#include "lib/ops/operands.h"
#include "lib/ops/quip/layer.h"

namespace qk {
namespace {

void require_fusable(const WeightFormat &format, const qk_gemm_args &args, bool transposed) {
  if (transposed && format.is_gated) {
    fail(QK_UNSUPPORTED, "weights is gated, so it has no transposed product; pack it ungated");
  }
  const bool fuses = args.norm_gain != nullptr || args.activation != 0;
  if (fuses && (transposed || format.has_transforms)) {
    fail(QK_UNSUPPORTED, args.activation != 0 ? "activation" : "norm_gain", " is given, but ",
         transposed ? "a transposed product" : "a whole QuIP# layer",
         " takes neither a norm nor an activation; apply them apart");
  }
}

float read_norm_eps(const qk_gemm_args &args) {
  if (args.norm_gain == nullptr) {
    require(args.norm_eps == 0, "norm_eps is ", args.norm_eps, ", but there is no norm_gain");
    return 0;
  }
  return positive_float(args.norm_eps, "norm_eps");
}

GemmCall describe_call(const WeightFormat &format, const qk_gemm_args &args) {
  require_batch(args.m, "m");
  require_flags(args.flags, QK_GEMM_TRANSPOSED, "QK_GEMM_*");
  const bool transposed = (args.flags & QK_GEMM_TRANSPOSED) != 0;
  require_fusable(format, args, transposed);
  const int64_t inputs = transposed ? format.n : format.k;
  const int64_t sums = transposed ? format.k : format.n;
  const int64_t outputs = format.is_gated ? sums / 2 : sums;
  const DType x_type = float_type_or(args.x_type, DType::kNone, "x_type");
  const DType y_type = float_type_or(args.y_type, x_type, "y_type");
  const DType bias_type = float_type_or(args.bias_type, x_type, "bias_type");
  const DType gain_type = float_type_or(args.norm_gain_type, x_type, "norm_gain_type");
  require_workspace(args.workspace, args.workspace_size);
  return {.x = operand("x", args.x, x_type, args.m, inputs, args.x_stride),
          .y = operand("y", args.y, y_type, args.m, outputs, args.y_stride),
          .bias = operand("bias", args.bias, bias_type, 1, sums, 0),
          .addend = operand("addend", args.addend, y_type, args.m, outputs, args.addend_stride),
          .workspace = args.workspace,
          .workspace_bytes = args.workspace_size,
          .transposed = transposed,
          .norm_gain = operand("norm_gain", args.norm_gain, gain_type, 1, inputs, 0),
          .norm_eps = read_norm_eps(args),
          .activation = read_activation(args.activation, args.alpha, args.limit, format.is_gated),
          .x_precision = read_x_precision(args.x_precision)};
}

void require_usable_memory(const Weights &weights, const GemmCall &call, qk_stream stream) {
  require(call.x.data != nullptr, "x is NULL");
  require(call.y.data != nullptr, "y is NULL");
  const Buffer written[] = {{"y", call.y},
                            {"workspace", byte_range(call.workspace, call.workspace_bytes)}};
  const Buffer read[] = {{"x", call.x},
                         {"bias", call.bias},
                         {"norm_gain", call.norm_gain},
                         addend_buffer(call.addend, call.y)};
  require_apart(written, {"the weights' block", weights.block_range()});
  require_usable_buffers(weights.backend(), written, read, stream);
}

}  // namespace

XPrecision read_x_precision(qk_x_precision precision) {
  require(precision == 0 || precision == QK_X_PRECISION_FP8 || precision == QK_X_PRECISION_INT8,
          "x_precision is ", precision,
          ", but must be 0, QK_X_PRECISION_FP8 or QK_X_PRECISION_INT8");
  return static_cast<XPrecision>(precision);
}

void gemm(const Weights &weights, const qk_gemm_args &args, qk_stream stream) {
  const GemmCall call = describe_call(weights.packed().format, args);
  if (args.m == 0) {
    return;
  }
  require_usable_memory(weights, call, stream);
  weights.note_use(stream);
  if (weights.packed().format.has_transforms) {
    run_layer(weights, call, stream);
  } else {
    weights.backend().products().gemm(weights.packed(), call, stream);
  }
}

GemmSummary summarize_gemm(const Weights &weights, qk_gemm_args args) {
  if (args.norm_gain == nullptr && args.norm_eps != 0) {
    args.norm_gain = weights.block();  // any aligned address, since nothing is read
  }
  const GemmCall call = describe_call(weights.packed().format, args);
  if (args.m == 0) {
    return {"none"};
  }
  return weights.packed().format.has_transforms
             ? summarize_layer(weights, call)
             : weights.backend().products().summarize(weights.packed(), call);
}

int64_t max_workspace_bytes(const Backend &backend, const WeightFormat &format, int64_t max_m) {
  if (max_m == 0) {
    return 0;
  }
  return backend.products().max_workspace_bytes(format, max_m) +
         (format.has_transforms ? max_layer_workspace_bytes(format, max_m) : 0);
}

}  // namespace qk
