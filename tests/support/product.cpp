#include "tests/support/product.h"

#include <catch2/catch_test_macros.hpp>
#include <ostream>

#include "tests/support/backends.h"
#include "tests/support/reference.h"

namespace qk::test {

std::ostream &operator<<(std::ostream &out, const CallSpec &spec) {
  constexpr const char *kAddend[] = {"none", "separate", "in place"};
  return out << "call: m=" << spec.m << (spec.transposed ? " transposed" : "")
             << " x=" << type_name(spec.x_type)
             << " y=" << type_name(spec.y_type != 0 ? spec.y_type : spec.x_type)
             << " bias=" << type_name(spec.bias_type)
             << " addend=" << kAddend[static_cast<int>(spec.addend)] << " x_gap=" << spec.x_gap
             << " y_gap=" << spec.y_gap << " x_shift=" << spec.x_shift
             << " y_shift=" << spec.y_shift << " own_workspace=" << spec.own_workspace
             << " x_mean=" << spec.x_mean << " seed=" << spec.seed
             << " norm_gain=" << type_name(spec.norm_gain_type) << " activation=" << spec.activation
             << " alpha=" << spec.alpha << " limit=" << spec.limit
             << " x_precision=" << spec.x_precision;
}

Product::Product(qk_context *context, const qk_weights *weights, const CallSpec &spec,
                 const HostMatrix &x_values)
    : packed(weights) {
  const qk_weights_format format = format_of(weights);
  const int64_t inputs = spec.transposed ? format.n : format.k;
  const int64_t sums = spec.transposed ? format.k : format.n;
  const int64_t outputs = format.flags == QK_WEIGHTS_GATED ? sums / 2 : sums;
  const qk_dtype y_type = spec.y_type != 0 ? spec.y_type : spec.x_type;
  const uint64_t seed = 3 * spec.seed + 1000;  // apart from those of weights
  const auto random_addend = [&](int64_t gap) {
    return converted(random_matrix(y_type, spec.m, outputs, seed + 1), y_type, gap);
  };

  const HostMatrix dense_x =
      x_values ? x_values : random_matrix(spec.x_type, spec.m, inputs, seed, spec.x_mean);
  x = {context, converted(dense_x, spec.x_type, spec.x_gap), spec.x_shift};
  y = {context,
       spec.addend == Addend::kInPlace ? random_addend(spec.y_gap)
                                       : blank_matrix(y_type, spec.m, outputs, spec.y_gap),
       spec.y_shift};
  if (spec.bias_type != 0) {
    bias = {context, random_matrix(spec.bias_type, 1, sums, seed + 2), spec.y_shift};
  }
  if (spec.addend == Addend::kSeparate) {
    addend = {context, random_addend(2 * spec.y_gap), spec.y_shift};
  }
  if (spec.norm_gain_type != 0) {
    norm_gain = {context, random_matrix(spec.norm_gain_type, 1, inputs, seed + 3), spec.x_shift};
  }

  // Whatever may be left to its default is.
  const auto stride_of = [](const DeviceMatrix &matrix) {
    return matrix.initial().stride == matrix.initial().columns ? 0 : matrix.initial().stride;
  };
  const DeviceMatrix &added = spec.addend == Addend::kInPlace ? y : addend;
  args.x_type = spec.x_type;
  args.y_type = spec.y_type;
  args.bias_type = spec.bias_type == spec.x_type ? 0 : spec.bias_type;
  args.m = spec.m;
  args.flags = spec.transposed ? QK_GEMM_TRANSPOSED : 0;
  args.x = x.data();
  args.x_stride = stride_of(x);
  args.y = y.data();
  args.y_stride = stride_of(y);
  args.bias = bias.data();
  args.addend = added.data();
  args.addend_stride = stride_of(added);
  args.norm_gain = norm_gain.data();
  args.norm_gain_type = spec.norm_gain_type == spec.x_type ? 0 : spec.norm_gain_type;
  args.norm_eps = spec.norm_gain_type != 0 ? 1e-5 : 0;
  args.activation = spec.activation;
  args.alpha = spec.alpha;
  args.limit = spec.limit;
  args.x_precision = spec.x_precision;
  if (spec.own_workspace) {
    workspace = DeviceBuffer(context, plan_of(weights, args).workspace_size);
    args.workspace = workspace.data();
    args.workspace_size = workspace.size();
  }
}

HostMatrix Product::run() const {
  enqueue();
  return y.download();
}

void Product::reset() const {
  y.reset();
  workspace.upload(Bytes(workspace.size(), kUnwritten));
}

std::string Product::fault(const PlainWeights &plain) const {
  workspace.check_guards();
  for (const DeviceMatrix *input : {&x, &bias, &addend, &norm_gain}) {
    if (input->download() != input->initial()) {
      return "an input was written";
    }
  }
  const DeviceMatrix &added = args.addend == args.y ? y : addend;
  return product_fault(y.download(), x.initial(), plain, bias.initial(), added.initial(),
                       (args.flags & QK_GEMM_TRANSPOSED) != 0,
                       {norm_gain.initial(), args.norm_eps, args.activation, args.alpha, args.limit,
                        args.x_precision});
}

std::vector<CallSpec> in_both_directions(const std::vector<CallSpec> &calls) {
  std::vector<CallSpec> both = calls;
  for (const CallSpec &call : calls) {
    both.emplace_back(call).transposed = true;
  }
  return both;
}

void check_product(qk_context *context, const qk_weights *weights, const PlainWeights &plain,
                   const CallSpec &call) {
  INFO(call);
  const Product product(context, weights, call);
  INFO("kernel: " << plan_of(weights, product.args).kernel);
  REQUIRE_NOTHROW(product.enqueue());
  CHECK(product.fault(plain) == "");
}

void check_weights(qk_context *context, const qk_weights *weights, const PlainWeights &plain) {
  REQUIRE(weights_fault(dequantize(context, weights), plain) == "");
  check_product(context, weights, plain, {.m = 8});
  check_product(context, weights, plain, {.m = 21});
}

void check_products(qk_context *context, const WeightsSpec &spec,
                    const std::vector<CallSpec> &calls) {
  INFO(spec);
  const PlainWeights plain = random_weights(spec);
  OwnedWeights weights;
  REQUIRE_NOTHROW(weights = pack(context, plain));
  for (const CallSpec &call : calls) {
    if (calls.size() <= 4 || is_sampled()) {
      check_product(context, weights.get(), plain, call);
    }
  }
}

}  // namespace qk::test
