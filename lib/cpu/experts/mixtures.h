// A mixture of experts as a loop of dense products, each on all of the threads:
//
//   for each expert:  its tokens -> float32 rows -> up, activation -> down -> the same rows
//   for each token:   its rows, weighted and added in the order of its choices -> y
#pragma once

#include "lib/core/backend.h"
#include "lib/cpu/on_threads.h"

namespace qk::cpu {

class CpuMixtures final : public OnThreads<Mixtures> {
 public:
  CpuMixtures(ThreadPool &pool, const KernelSet &kernels, Products &products)
      : OnThreads(pool, kernels), products_(products) {}

  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &up, const WeightFormat &down,
                                            int64_t max_tokens, int top_k) const override;
  [[nodiscard]] GemmSummary summarize(const PackedExperts &experts,
                                      const MoeCall &call) const override;
  void run(const PackedExperts &experts, const MoeCall &call, qk_stream stream) override;

 private:
  class Sorting;

  void run_expert(const PackedExperts &experts, int expert, const MoeCall &call,
                  std::span<const int32_t> choices, const Matrix &rows, const Matrix &between);
  void combine(const MoeCall &call, const Sorting &sorting, const Matrix &rows, bool weighs);

  Products &products_;
};

}  // namespace qk::cpu
