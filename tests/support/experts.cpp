#include "tests/support/experts.h"

#include <cmath>

#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

std::vector<double> product(const PlainWeights &weights, const std::vector<double> &x) {
  std::vector<double> y(weights.n());
  for (int64_t row = 0; row < weights.n(); ++row) {
    for (int64_t column = 0; column < weights.k(); ++column) {
      y[row] += weights.at(row, column) * x[column];
    }
  }
  return y;
}

double bias_at(const HostMatrix &bias, int64_t column) { return bias ? bias.at(0, column) : 0; }

double tolerance_of(qk_dtype type) {
  return type == QK_FLOAT32 ? 2e-5 : (type == QK_FLOAT16 ? 3e-3 : 2e-2);
}

}  // namespace

PlainExperts::PlainExperts(const ExpertsSpec &given) : spec(given) {
  for (int i = 0; i < spec.count; ++i) {
    WeightsSpec up = spec.matrices;
    WeightsSpec down = spec.matrices;
    up.n = spec.width * (spec.gated ? 2 : 1);
    up.k = down.n = spec.hidden;
    down.k = spec.width;
    up.gated = spec.gated;
    up.seed += 2 * i;
    down.seed += 2 * i + 1;
    Expert &expert = experts.emplace_back(random_weights(up), random_weights(down));
    qk_expert &described = structs.emplace_back(sized<qk_expert>());
    described.up = &expert.up_call.args;
    described.down = &expert.down_call.args;
    const qk_tensor **fields[] = {&described.gate_bias, &described.up_bias, &described.down_bias};
    for (int which = spec.gated ? 0 : 1; spec.biases && which < 3; ++which) {
      expert.biases[which] =
          random_matrix(QK_BFLOAT16, 1, which == 2 ? spec.hidden : spec.width, 3 * i + which);
      qk_tensor &tensor = expert.bias_tensors[which] = expert.biases[which].tensor();
      tensor.rank = 1;
      tensor.shape[0] = tensor.shape[1];
      tensor.strides[0] = 1;
      *fields[which] = &tensor;
    }
  }
  args.count = spec.count;
  args.activation = spec.activation;
  args.flags = spec.flags;
  args.experts = structs.data();
}

OwnedExperts PlainExperts::pack(qk_context *context) const {
  qk_experts *packed = nullptr;
  ok(qk_pack_experts(context, &args, nullptr, &packed));
  return OwnedExperts(packed);
}

std::vector<double> PlainExperts::output(int index, const std::vector<double> &x) const {
  const Expert &expert = experts.at(index);
  const std::vector<double> sums = product(expert.up, x);
  const Fused fused{.norm_gain = {}, .activation = spec.activation};
  std::vector<double> h(spec.width);
  for (int64_t i = 0; i < spec.width; ++i) {
    const double up = sums[sums.size() - spec.width + i] + bias_at(expert.biases[1], i);
    h[i] = spec.gated ? activated(fused, sums[i] + bias_at(expert.biases[0], i), up)
                      : activated(fused, up);
  }
  std::vector<double> y = product(expert.down, h);
  for (int64_t i = 0; i < spec.hidden; ++i) {
    y[i] += bias_at(expert.biases[2], i);
  }
  return y;
}

Moe::Moe(qk_context *context, const qk_experts *experts, const MoeSpec &spec)
    : owner(context), packed(experts) {
  const int count = info_of(experts).count;
  const int64_t hidden = info_of(experts).hidden_size;
  const int64_t rows = spec.tokens * (spec.flags == QK_MOE_UNSUMMED ? spec.top_k : 1);
  const qk_dtype y_type = spec.y_type == 0 ? spec.x_type : spec.y_type;
  Random random(spec.seed);
  HostMatrix chosen = blank_matrix(spec.id_type, spec.tokens, spec.top_k);
  chosen.fill([&](int64_t, int64_t) {
    // The first experts are the busiest.
    return random.one_in(8) ? -1
                            : static_cast<double>(random.integer(0, random.integer(0, count - 1)));
  });
  x = {context, converted(random_matrix(spec.x_type, spec.tokens, hidden, spec.seed), spec.x_type,
                          spec.gap)};
  ids = {context, chosen};
  weights = {context, random_matrix(QK_FLOAT32, spec.tokens, spec.top_k, spec.seed + 1)};
  y = {context, blank_matrix(y_type, rows, hidden, spec.gap)};
  if (spec.addend) {
    addend = {context, random_matrix(y_type, rows, hidden, spec.seed + 2)};
  }
  args.x_type = spec.x_type;
  args.y_type = spec.y_type;
  args.id_type = spec.id_type;
  args.top_k = spec.top_k;
  args.tokens = spec.tokens;
  args.x = x.data();
  args.x_stride = args.y_stride = hidden + spec.gap;
  args.ids = ids.data();
  args.weights = weights.data();
  args.y = y.data();
  args.addend = addend.data();
  args.flags = spec.flags;
  args.x_precision = spec.x_precision;
  auto plan = sized<qk_gemm_plan>();
  ok(qk_plan_moe(experts, &args, &plan));
  workspace = {context, plan.workspace_size};
  args.workspace = workspace.data();
  args.workspace_size = workspace.size();
}

HostMatrix Moe::run() const {
  enqueue();
  ok(qk_synchronize(owner, nullptr));
  return y.download();
}

std::string Moe::fault(const PlainExperts &plain, double tolerance) const {
  workspace.check_guards();
  const HostMatrix found = y.download();
  const HostMatrix chosen = ids.download();
  const int64_t summed = args.tokens * args.top_k / found.rows;
  const bool on_input = (plain.spec.flags & QK_EXPERTS_WEIGHT_ON_INPUT) != 0;
  for (int64_t row = found.rows - 1; row >= 0; row -= 1 + found.rows / 12) {
    std::vector<double> expected(found.columns);
    double size = 0;  // of the terms, which may cancel
    const auto add = [&](int64_t column, double term) {
      expected[column] += term;
      size = std::hypot(size, term);
    };
    for (int64_t choice = row * summed; choice < (row + 1) * summed; ++choice) {
      const auto [token, slot] = std::div(choice, int64_t{args.top_k});
      if (const auto id = static_cast<int>(chosen.at(token, slot)); id >= 0) {
        const double weight = weights.initial().at(token, slot);
        std::vector<double> input(found.columns);
        for (int64_t i = 0; i < found.columns; ++i) {
          input[i] = x.initial().at(token, i) * (on_input ? weight : 1);
        }
        const std::vector<double> output = plain.output(id, input);
        for (int64_t i = 0; i < found.columns; ++i) {
          add(i, output[i] * (on_input ? 1 : weight));
        }
      }
    }
    double error = 0;
    for (int64_t i = 0; i < found.columns; ++i) {
      add(i, addend.initial() ? addend.initial().at(row, i) : 0);
      error = std::hypot(error, found.at(row, i) - expected[i]);
    }
    if (!(error <=
          size * std::max({tolerance, tolerance_of(args.x_type), tolerance_of(found.type)}))) {
      return "row " + std::to_string(row) + " is off by " + std::to_string(error / size);
    }
  }
  for (int64_t i = 0; i < found.rows * found.columns; ++i) {
    if (!std::isfinite(found.at(i / found.columns, i % found.columns))) {
      return "row " + std::to_string(i / found.columns) + " is not finite";
    }
  }
  return "";
}

qk_experts_info info_of(const qk_experts *experts) {
  auto info = sized<qk_experts_info>();
  ok(qk_get_experts_info(experts, &info));
  return info;
}

}  // namespace qk::test
