#include "lib/cpu/experts/mixtures.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <vector>

#include "lib/cpu/element.h"
#include "lib/cpu/host_memory.h"
#include "lib/cpu/row_loop.h"

namespace qk::cpu {
namespace {

constexpr int64_t kBudget = int64_t{256} << 20;  // of the workspace; one token may exceed it

int64_t token_bytes(const WeightFormat &down, int top_k) {
  return top_k * (down.n + down.k) * int{sizeof(float)};
}

int64_t chunk_tokens(const WeightFormat &down, const MoeCall &call) {
  constexpr int64_t kMostTokens = 1 << 16;  // which bounds a Sorting
  return equal_chunks(call.x.rows, std::min(kBudget / token_bytes(down, call.top_k), kMostTokens));
}

float weight_of(const MoeCall &call, int64_t choice) {
  return call.weights.data == nullptr ? 1 : call.weights.load(choice, 0);
}

}  // namespace

// A counting sort of the choices by expert.
class CpuMixtures::Sorting {
 public:
  // Also notes the first fault, unless there is one.
  Sorting(const MoeCall &call, std::optional<qk_fault> &fault)
      : starts_(call.routing.experts + 1), rows_(call.choices()) {
    for (int64_t choice = 0; choice < call.choices(); ++choice) {
      const int expert = rows_[choice] = call.routing.expert_of(choice);
      if (expert != kSkipped) {
        ++starts_[expert];
      } else if (!fault) {
        call.report_fault(choice, [&](qk_fault_kind kind, int64_t position, int64_t value) {
          fault = {0, kind, position, value, kNoFeature};
        });
      }
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    choices_.resize(starts_.back());
    for (auto choice = static_cast<int32_t>(call.choices()); choice-- > 0;) {
      if (int32_t &row = rows_[choice]; row != kSkipped) {
        row = --starts_[row];
        choices_[row] = choice;
      }
    }
  }

  [[nodiscard]] int row_of(int64_t choice) const { return rows_[choice]; }  // or kSkipped
  [[nodiscard]] int first_row(int expert) const { return starts_[expert]; }
  [[nodiscard]] std::span<const int32_t> choices_of(int expert) const {
    return std::span(choices_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
  }

 private:
  std::vector<int32_t> starts_;
  std::vector<int32_t> rows_;
  std::vector<int32_t> choices_;
};

int64_t CpuMixtures::max_workspace_bytes(const WeightFormat & /*up*/, const WeightFormat &down,
                                         int64_t max_tokens, int top_k) const {
  const int64_t bytes = token_bytes(down, top_k);
  return std::clamp<int64_t>(kBudget / bytes, 1, max_tokens) * bytes;
}

GemmSummary CpuMixtures::summarize(const PackedExperts &experts, const MoeCall &call) const {
  const WeightFormat &down = experts.down.first.format;
  const GemmCall product{
      .x = call.x, .y = {}, .bias = {}, .addend = {}, .x_precision = call.x_precision};
  const auto precision_of = [&](const PackedWeights &weights) {
    return products_.summarize(weights, product).x_precision;
  };
  const XPrecision of_up = precision_of(experts.up.first);
  return {.kernel = concat(kernels_.name, " experts ", down.traits().name),
          .workspace_bytes = chunk_tokens(down, call) * token_bytes(down, call.top_k),
          .x_precision = of_up == XPrecision::kExact ? precision_of(experts.down.first) : of_up};
}

void CpuMixtures::run(const PackedExperts &experts, const MoeCall &call, qk_stream /*stream*/) {
  const int64_t tokens = chunk_tokens(experts.down.first.format, call);
  const int64_t bytes = tokens * token_bytes(experts.down.first.format, call.top_k);
  const Workspace workspace(call.workspace, call.workspace_bytes, bytes, kMoeWorkspaceQuery);
  auto *floats = static_cast<float *>(workspace.data());
  const int64_t choices = tokens * call.top_k;
  const Matrix rows = dense_matrix(floats, DType::kFloat32, choices, experts.hidden());
  const Matrix between =
      dense_matrix(floats + choices * rows.columns, DType::kFloat32, choices, experts.width());

  std::optional<qk_fault> fault;
  for (int64_t first = 0; first < call.x.rows; first += tokens) {
    const MoeCall chunk = call.chunk(first, tokens);
    const Sorting sorting(chunk, fault);
    for (int expert = 0; expert < experts.count; ++expert) {
      if (const auto own_choices = sorting.choices_of(expert); !own_choices.empty()) {
        const int64_t count = std::ssize(own_choices);
        run_expert(experts, expert, chunk, own_choices,
                   rows.slice(sorting.first_row(expert), count), between.slice(0, count));
      }
    }
    combine(chunk, sorting, rows, !experts.weighs_input);
  }
  if (fault) {
    deliver(*fault, call.fault);
  }
}

void CpuMixtures::run_expert(const PackedExperts &experts, int expert, const MoeCall &call,
                             std::span<const int32_t> choices, const Matrix &rows,
                             const Matrix &between) {
  for_each_row(pool_, rows.rows, rows.columns, [&](int64_t row) {
    auto *to = static_cast<float *>(element(rows, row, 0));
    kernels_.widen(element(call.x, choices[row] / call.top_k, 0), call.x.type, rows.columns, to);
    if (experts.weighs_input) {
      const float weight = weight_of(call, choices[row]);
      std::transform(to, to + rows.columns, to, [weight](float x) { return weight * x; });
    }
  });
  products_.gemm(experts.up.of(expert),
                 {.x = rows,
                  .y = between,
                  .bias = experts.up.biases.slice(expert, 1),
                  .addend = {},
                  .activation = experts.activation,
                  .x_precision = call.x_precision},
                 nullptr);
  products_.gemm(experts.down.of(expert),
                 {.x = between,
                  .y = rows,
                  .bias = experts.down.biases.slice(expert, 1),
                  .addend = {},
                  .x_precision = call.x_precision},
                 nullptr);
}

void CpuMixtures::combine(const MoeCall &call, const Sorting &sorting, const Matrix &rows,
                          bool weighs) {
  constexpr int64_t kRun = 1024;  // columns
  const Matrix &y = call.y;
  for_each_row(pool_, y.rows, y.columns * call.summed, [&](int64_t row) {
    for (int64_t column = 0; column < y.columns; column += kRun) {
      const int64_t count = std::min(kRun, y.columns - column);
      std::array<float, kRun> sums{};
      if (call.addend.data != nullptr) {
        kernels_.widen(element(call.addend, row, column), y.type, count, sums.data());
      }
      for (int64_t choice = row * call.summed; choice < (row + 1) * call.summed; ++choice) {
        if (const int sorted = sorting.row_of(choice); sorted != kSkipped) {
          const float weight = weighs ? weight_of(call, choice) : 1;
          const auto *values = static_cast<const float *>(element(rows, sorted, column));
          std::transform(values, values + count, sums.begin(), sums.begin(),
                         [weight](float value, float sum) { return sum + weight * value; });
        }
      }
      kernels_.narrow(sums.data(), count, y.type, element(y, row, column));
    }
  });
}

}  // namespace qk::cpu
