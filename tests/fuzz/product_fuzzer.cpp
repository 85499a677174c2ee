// qk_gemm and qk_plan_gemm on weights of every kind, and qk_hadamard.

#include <cmath>
#include <numeric>

#include "tests/fuzz/checks.h"
#include "tests/fuzz/layouts.h"

namespace qk::fuzz {
namespace {

double norm_of(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

// Each output is within the rounding of bfloat16 of the sum of its terms.
void expect_product(const qk_weights *weights, const qk_tensor &x, const qk_tensor &y,
                    bool transposed) {
  const std::vector<float> w = dequantize(weights);
  const std::vector<double> in = values_of(x);
  const std::vector<double> out = values_of(y);
  const auto [inputs, outputs] = std::pair(x.shape[1], y.shape[1]);
  const double largest = std::abs(std::ranges::max(w, {}, [](float v) { return std::abs(v); }));
  const auto last_row = std::span(in).last(inputs);
  const double bound = norm_of(last_row) * std::sqrt(inputs) * largest / 128 + 1e-5;
  for (int64_t output = 0; output < outputs; ++output) {
    double sum = 0;
    for (int64_t i = 0; i < inputs; ++i) {
      sum += last_row[i] * w[transposed ? i * outputs + output : output * inputs + i];
    }
    expect(std::abs(std::span(out).last(outputs)[output] - sum) <= bound,
           "a product agrees with the dequantized weights");
  }
}

void choose_fusion(Choices &choices, const qk_weights_format &format, qk_gemm_args &args) {
  const bool gated = format.flags == QK_WEIGHTS_GATED;
  const bool may_fuse = args.flags == 0 && format.has_transforms == 0;
  const auto real = [&](double valid) {
    return choices.spoils() ? choices.among<double>({NAN, INFINITY, -1, 0, 1e-300, 1e300, 1})
                            : valid;
  };
  const qk_activation kind = choices.among<qk_activation>(
      {QK_ACTIVATION_SILU, QK_ACTIVATION_GELU_TANH, QK_ACTIVATION_GELU, QK_ACTIVATION_RELU2,
       gated ? QK_ACTIVATION_SWIGLU_OAI : QK_ACTIVATION_SILU});
  args.activation = choices.number(gated || (may_fuse && choices.coin()) ? kind : 0);
  args.alpha = real(kind == QK_ACTIVATION_SWIGLU_OAI ? choices.among({0.0, 0.5}) : 0);
  args.limit = real(gated ? choices.among<double>({0, 1, INFINITY}) : 0);
  args.norm_eps = real(may_fuse && choices.coin() ? 1e-5 : 0);
  args.norm_gain_type = choices.number(choices.coin() ? choices.float_type() : 0);
  if (args.activation != 0) {
    args.y_type = QK_FLOAT32;  // a product of sums may pass float16's range
  }
}

int64_t outputs_of(const qk_weights_format &format, bool transposed) {
  return transposed ? format.k : format.n / (format.flags == QK_WEIGHTS_GATED ? 2 : 1);
}

qk_gemm_args choose_scalars(Choices &choices, const qk_weights_format &format) {
  auto args = choices.sized<qk_gemm_args>();
  args.flags = choices.number(choices.between(0, format.flags == 0 ? QK_GEMM_TRANSPOSED : 0));
  const bool transposed = (as_read(args).flags & QK_GEMM_TRANSPOSED) != 0;
  const int64_t outputs = outputs_of(format, transposed);
  args.m = choices.count(choices.among({1, 2, 5, 0, 19}));
  args.x_type = choices.number(choices.float_type());
  args.y_type = choices.number(choices.coin() ? choices.float_type() : 0);
  args.bias_type = choices.number(choices.coin() ? choices.float_type() : 0);
  args.x_stride = choices.row_stride(transposed ? format.n : format.k);
  args.y_stride = choices.row_stride(outputs);
  args.addend_stride = choices.row_stride(outputs);
  choose_fusion(choices, format, args);
  return as_read(args);
}

void multiply(Arena &arena, const qk_weights *weights) {
  Choices &choices = arena.choices;
  const qk_weights_format format = test::format_of(weights);
  qk_gemm_args args = choose_scalars(choices, format);
  const bool transposed = (args.flags & QK_GEMM_TRANSPOSED) != 0;
  const int64_t outputs = outputs_of(format, transposed);
  const qk_dtype y_type = args.y_type == 0 ? args.x_type : args.y_type;
  const Values noise = [&](int64_t) { return choices.noise(); };
  const qk_tensor x =
      arena.rows(args.x_type, args.m, transposed ? format.n : format.k, args.x_stride, noise);
  const qk_tensor y = arena.rows(y_type, args.m, outputs, args.y_stride);
  args.x = x.data;
  args.y = choices.spoils() ? x.data : y.data;
  if (choices.coin()) {
    args.bias = arena
                    .rows(args.bias_type == 0 ? args.x_type : args.bias_type, 1,
                          transposed ? format.k : format.n, 0, noise)
                    .data;
  }
  if (args.norm_eps != 0) {
    const qk_dtype type = args.norm_gain_type == 0 ? args.x_type : args.norm_gain_type;
    args.norm_gain = arena.rows(type, 1, format.k, 0, noise).data;
  }
  if (choices.coin()) {
    args.addend = arena.rows(y_type, args.m, outputs, args.addend_stride, noise).data;
  }

  auto plan = test::sized<qk_gemm_plan>();
  const bool planned = qk_plan_gemm(weights, arena.place(args), &plan) == QK_OK;
  if (planned) {
    expect(plan.workspace_size <= test::sizes_for(context(), format, args.m).workspace_size,
           "a workspace is within the bound of qk_query_sizes");
    offer_memory(arena, plan.workspace_size, args.workspace, args.workspace_size);
  }
  const bool is_valid = !choices.is_spoilt();
  if (accepted(arena, "qk_gemm", qk_gemm(weights, arena.place(args), nullptr)) && is_valid) {
    expect(planned, "what can be multiplied can be planned");
    expect_finite(y);
    if (args.m > 0 && args.bias == nullptr && args.addend == nullptr && args.norm_gain == nullptr &&
        args.activation == 0) {
      expect_product(weights, x, y, transposed);
    }
  }
}

void transform(Arena &arena) {
  Choices &choices = arena.choices;
  auto args = choices.sized<qk_hadamard_args>();
  const int64_t factor = choices.among({1, 12, 20, 28, 36, 52, 60, 108, 116, 124, 140, 156, 172});
  const int64_t length = factor << choices.between(0, factor == 1 ? 9 : 2);
  args.length = choices.count(length);
  args.m = choices.count(choices.between(0, 3));
  args.x_type = choices.number(choices.float_type());
  args.y_type = choices.number(choices.coin() ? choices.float_type() : 0);
  args.transposed = choices.number<int32_t>(choices.coin());
  args.x_stride = choices.row_stride(length);
  args.y_stride = choices.row_stride(length);
  args = as_read(args);
  const qk_tensor x = arena.rows(args.x_type, args.m, args.length, args.x_stride,
                                 [&](int64_t) { return choices.noise(); });
  const qk_tensor y =
      arena.rows(args.y_type == 0 ? args.x_type : args.y_type, args.m, args.length, args.y_stride);
  args.x = x.data;
  args.y = choices.spoils() ? x.data : y.data;
  const bool is_valid = !choices.is_spoilt();
  if (accepted(arena, "qk_hadamard", qk_hadamard(context(), arena.place(args), nullptr)) &&
      is_valid) {
    const double norm = norm_of(values_of(x));
    expect(std::abs(norm_of(values_of(y)) - norm) <= norm / 128, "a transform keeps the norm");
  }
}

}  // namespace

void fuzz(Arena &arena) {
  if (arena.choices.between(0, 3) == 3) {
    transform(arena);
    return;
  }
  const test::OwnedWeights weights = choose_weights(arena);
  for (int call = 0; call < 3; ++call) {
    multiply(arena, weights.get());
  }
}

}  // namespace qk::fuzz
