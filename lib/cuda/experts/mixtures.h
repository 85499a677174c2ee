#pragma once

#include <mutex>
#include <unordered_map>

#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/device.h"
#include "lib/cuda/experts/moe_plan.h"

namespace qk::cuda {

// Make it within a BlockingScope.
class CudaMixtures final : public Mixtures {
 public:
  CudaMixtures(Device &device, const Options &options);

  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &up, const WeightFormat &down,
                                            int64_t max_tokens, int top_k) const override;
  [[nodiscard]] GemmSummary summarize(const PackedExperts &experts,
                                      const MoeCall &call) const override;
  void run(const PackedExperts &experts, const MoeCall &given, qk_stream stream) override;

 private:
  struct HashOfShape {
    size_t operator()(const MoeProblem &problem) const {
      return static_cast<size_t>(problem.up.n) * 1000003 + problem.tokens;
    }
  };

  [[nodiscard]] MoePlan plan_for(const PackedExperts &experts, const MoeCall &call) const;

  Device &device_;
  bool batch_invariant_;
  const ForcedMoe *forced_;
  // Choosing takes longer than the launches, and a model repeats a few problems for ever.
  mutable std::mutex mutex_;
  mutable std::unordered_map<MoeProblem, MoePlan, HashOfShape> plans_;
};

}  // namespace qk::cuda
