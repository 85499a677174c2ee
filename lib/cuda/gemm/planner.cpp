#include "lib/cuda/gemm/planner.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "lib/cuda/gemm/cublas_plan.h"
#include "lib/cuda/gemm/fused_plan.h"
#include "lib/cuda/gemm/transposed_plan.h"

namespace qk::cuda {
namespace {

bool allows_cublas(const Constraints &constraints, const WeightFormat &format, int64_t m) {
  return constraints.cublas_min_m > 0 && m >= constraints.cublas_min_m &&
         format.k <= CublasPlan::kMaxK;
}

std::shared_ptr<const Plan> make_plan(const Constraints &constraints, const Problem &problem) {
  if (problem.transposed) {
    return std::make_shared<TransposedPlan>(constraints.device, problem);
  }
  if (allows_cublas(constraints, problem.format, problem.m) && !problem.needs_exact_weights() &&
      problem.gain_size == 0 && !problem.has_activation) {
    return std::make_shared<CublasPlan>(problem);
  }
  return std::make_shared<FusedPlan>(constraints.device, problem, constraints.forced);
}

using Question = std::pair<Constraints, Problem>;

struct HashOfShape {
  size_t operator()(const Question &question) const {
    const Problem &problem = question.second;
    return (static_cast<size_t>(problem.format.n) * 1000003 + problem.format.k) * 1000003 +
           problem.m;
  }
};

}  // namespace

// Choosing takes longer than a launch, and a model repeats a few shapes for ever.
std::shared_ptr<const Plan> plan_product(const Constraints &constraints, const Problem &problem) {
  constexpr size_t kMostRemembered = 8192;
  // The main thread's objects are destroyed before the program's exit handlers, which may multiply.
  thread_local bool forgotten = false;
  struct Memo {
    std::unordered_map<Question, std::shared_ptr<const Plan>, HashOfShape> plans;
    ~Memo() { forgotten = true; }
  };
  if (forgotten || constraints.forced != nullptr) {
    return make_plan(constraints, problem);
  }
  thread_local Memo memo;
  const Question question(constraints, problem);
  if (const auto found = memo.plans.find(question); found != memo.plans.end()) {
    return found->second;
  }
  if (memo.plans.size() == kMostRemembered) {
    memo.plans.clear();
  }
  return memo.plans.emplace(question, make_plan(constraints, problem)).first->second;
}

int64_t workspace_bound(const Constraints &constraints, const WeightFormat &format, int64_t max_m) {
  return std::max(
      {FusedPlan::workspace_bound(format, max_m), TransposedPlan::workspace_bound(format, max_m),
       allows_cublas(constraints, format, max_m) ? CublasPlan::workspace_bound(format, max_m) : 0});
}

}  // namespace qk::cuda
