// How one call of qk_moe runs. Making a plan calls no CUDA, so tests make them for any card.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/core/backend.h"
#include "lib/cuda/experts/grouped_tilings.h"
#include "lib/cuda/gemm/plan.h"

namespace qk::cuda {

// All that a plan may depend on, of a call and its experts.
struct MoeProblem {
  WeightFormat up;
  WeightFormat down;
  int experts = 0;
  int id_count = 0;
  int top_k = 0;
  int64_t tokens = 0;
  DType x_type = DType::kNone;
  bool x_is_ready = false;  // its rows are aligned, and no weight is to be applied to them
  bool batch_invariant = false;
  XPrecision x_precision = XPrecision::kExact;  // that is permitted

  bool operator==(const MoeProblem &) const = default;
};

MoeProblem problem_of(const PackedExperts &experts, const MoeCall &call, bool batch_invariant);

// What a test or a sweep chooses in place of the planner.
struct ForcedMoe {
  std::optional<bool> sorts{};  // false only where the short path is possible
  // Places among the grouped_tilings(), counted round and round.
  size_t up = 0;
  size_t down = 0;
};

// One of the two grouped products.
struct GroupedStep {
  GroupedProblem problem;
  GroupedTiling chosen;
  bool stages = false;  // its input takes a kernel of its own, which may quantize it

  [[nodiscard]] bool quantizes() const { return has_byte_x(chosen.tiling); }

  // The most that any routing of this many choices can make.
  [[nodiscard]] int most_pieces(int64_t choices) const;
};

// Byte offsets in the workspace.
struct MoeWorkspace {
  int64_t up_sweeps;
  int64_t down_sweeps;
  int64_t rows;
  int64_t tokens;  // of each row
  int64_t ends;    // up's x, and once that has been read, down's outputs
  int64_t h;
  int64_t staged_h;
  int64_t end;
};

class MoePlan {
 public:
  // For a chunk's rows. One token may exceed it.
  static constexpr int64_t kBudget = int64_t{512} << 20;

  MoePlan(const DeviceLimits &device, const MoeProblem &given, const ForcedMoe &forced = {});

  // At least the workspace of any plan for up to max_tokens.
  static int64_t workspace_bound(const WeightFormat &up, const WeightFormat &down,
                                 int64_t max_tokens, int top_k);

  [[nodiscard]] bool sorts() const { return up.problem.sorted; }
  [[nodiscard]] MoeWorkspace workspace() const;
  [[nodiscard]] GemmSummary summarize() const;

  // The call has the plan's problem, a record for faults, and a workspace that is large enough.
  void enqueue(const PackedExperts &experts, const MoeCall &call, const Launcher &launcher) const;

  int sm_count;
  MoeProblem problem;
  int64_t chunk_tokens;
  GroupedStep up;
  GroupedStep down;
};

// Of a row in the workspace.
int64_t padded_columns(int64_t columns);

}  // namespace qk::cuda
