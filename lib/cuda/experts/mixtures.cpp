#include "lib/cuda/experts/mixtures.h"

#include "kernels/experts/launch.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

CudaMixtures::CudaMixtures(Device &device, const Options &options)
    : device_(device), batch_invariant_(options.batch_invariant), forced_(options.forced_moe) {
  load(experts::sort_kernel());
  load(experts::stage_kernel());
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    load(experts::combine_kernel(type));
  }
}

int64_t CudaMixtures::max_workspace_bytes(const WeightFormat &up, const WeightFormat &down,
                                          int64_t max_tokens, int top_k) const {
  return MoePlan::workspace_bound(up, down, max_tokens, top_k);
}

GemmSummary CudaMixtures::summarize(const PackedExperts &experts, const MoeCall &call) const {
  return plan_for(experts, call).summarize();
}

void CudaMixtures::run(const PackedExperts &experts, const MoeCall &given, qk_stream stream) {
  const DeviceScope scope(device_.index);
  MoeCall call = given;
  call.fault = device_.fault_record(call.fault, stream);
  const MoePlan plan = plan_for(experts, call);
  const Pool::Buffer pooled =
      device_.provide_workspace(call, plan.workspace().end, stream, kMoeWorkspaceQuery);
  plan.enqueue(experts, call, {stream, device_.dependent_launch, nullptr});
}

MoePlan CudaMixtures::plan_for(const PackedExperts &experts, const MoeCall &call) const {
  constexpr size_t kMostRemembered = 4096;
  const MoeProblem problem = problem_of(experts, call, batch_invariant_);
  if (forced_ != nullptr) {
    return {device_.limits, problem, *forced_};
  }
  const std::scoped_lock lock(mutex_);
  if (plans_.size() == kMostRemembered) {
    plans_.clear();
  }
  return plans_.try_emplace(problem, device_.limits, problem).first->second;
}

}  // namespace qk::cuda
