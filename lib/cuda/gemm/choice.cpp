#include "lib/cuda/gemm/choice.h"

#include <algorithm>
#include <array>
#include <map>

#include "lib/cuda/gemm/cost_model.h"

namespace qk::cuda {
namespace {

struct Choice {
  Tiling tiling;
  double cycles;
};

using Choices = std::map<Summation, Choice>;

Choices cheapest_of_each_summation(const DeviceLimits &device, const WeightFormat &format,
                                   int64_t m, const Needs &needs) {
  Choices choices;
  for (const Tiling &tiling : candidate_tilings(device, format, m, needs)) {
    const Choice choice{tiling, estimate_cycles(work_of(device, format, m, tiling, needs))};
    Choice &cheapest = choices.try_emplace(summation_of(tiling), choice).first->second;
    cheapest = choice.cycles < cheapest.cycles ? choice : cheapest;
  }
  return choices;
}

const Choice &cheapest_of(const Choices &choices) {
  return std::ranges::min_element(choices, {},
                                  [](const auto &entry) { return entry.second.cycles; })
      ->second;
}

}  // namespace

Tiling cheapest_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                       const Needs &needs) {
  return cheapest_of(cheapest_of_each_summation(device, format, m, needs)).tiling;
}

// Few rows want k split many ways, and many rows want it whole. This takes the summation whose
// worst loss is least. What fits the card at the largest probe fits it at every m.
Tiling invariant_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                        Needs needs) {
  needs.any_m = true;
  std::map<Summation, double> losses;
  for (const int64_t probe : {4096, 256, 1}) {
    const Choices choices = cheapest_of_each_summation(device, format, probe, needs);
    const double least = cheapest_of(choices).cycles;
    for (const auto &[summation, choice] : choices) {
      if (probe == 4096 || losses.contains(summation)) {
        losses[summation] = std::max(losses[summation], choice.cycles / least);
      }
    }
  }
  const Summation best =
      std::ranges::min_element(losses, {}, [](const auto &entry) { return entry.second; })->first;
  return cheapest_of_each_summation(device, format, m, needs).at(best).tiling;
}

}  // namespace qk::cuda
