// Packed experts and a call of qk_moe, as backends see them.
#pragma once

#include <qkernels.h>

#include <algorithm>
#include <cstdint>

#include "lib/core/activation.h"
#include "lib/core/experts/routing.h"
#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"
#include "lib/core/x_precision.h"

namespace qk {

// The up matrix of every expert, or the down one.
struct Projection {
  PackedWeights first;
  int64_t stride = 0;  // in bytes, from one expert's payload and column map to the next
  Matrix biases;       // [experts, n]; its data may be null

  [[nodiscard]] PackedWeights of(int expert) const {
    PackedWeights weights = first;
    weights.payload = static_cast<const char *>(first.payload) + expert * stride;
    if (first.column_map != nullptr) {
      weights.column_map += expert * stride / int{sizeof(int32_t)};
    }
    return weights;
  }
};

struct PackedExperts {
  Projection up;
  Projection down;
  int count = 0;
  Activation activation;
  bool weighs_input = false;

  [[nodiscard]] int64_t hidden() const { return down.first.format.n; }
  [[nodiscard]] int64_t width() const { return down.first.format.k; }
};

// Rows are contiguous. Absent operands have null data.
struct MoeCall {
  Matrix x;
  Routing routing;
  int top_k = 1;
  Matrix weights;  // [choices, 1]
  Matrix y;
  Matrix addend;
  int summed = 1;  // choices that make a row of y: top_k, or 1
  qk_fault *fault = nullptr;
  void *workspace = nullptr;  // as in GemmCall
  int64_t workspace_bytes = 0;
  int64_t first_choice = 0;  // of a chunk, in the caller's ids
  XPrecision x_precision = XPrecision::kExact;

  [[nodiscard]] int64_t choices() const { return x.rows * top_k; }

  // The call for up to `tokens` of them.
  [[nodiscard]] MoeCall chunk(int64_t first, int64_t tokens) const {
    tokens = std::min(tokens, x.rows - first);
    MoeCall part = *this;
    part.first_choice = first * top_k;
    part.x = x.slice(first, tokens);
    part.routing.ids.data = routing.ids.address(part.first_choice);
    part.weights = weights.slice(part.first_choice, part.choices());
    part.y = y.slice(part.first_choice / summed, part.choices() / summed);
    part.addend = addend.slice(part.first_choice / summed, part.y.rows);
    return part;
  }

  // For a choice that the routing skips: calls report(kind, position, value) unless it was meant
  // to.
  template <typename Report>
  QK_HOST_DEVICE void report_fault(int64_t choice, const Report &report) const {
    const int64_t id = routing.ids[choice];
    if (id < kSkipped || id >= routing.id_count) {
      report(QK_FAULT_EXPERT, first_choice + choice, id);
    } else if (id != kSkipped && routing.map[id] != kSkipped) {
      report(QK_FAULT_EXPERT_MAP, id, routing.map[id]);
    }
  }
};

inline constexpr const char *kMoeWorkspaceQuery = "qk_plan_moe or qk_query_experts_sizes";

// The tokens of each chunk, if `most` may be in one. They are equal, so that one plan suits all.
inline int64_t equal_chunks(int64_t tokens, int64_t most) {
  return ceil_div(tokens, ceil_div(tokens, std::max<int64_t>(most, 1)));
}

}  // namespace qk
