// Times whole layers of experts. docs/performance.md has the method.

#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "bench/experts/workload.h"
#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/experts/moe_plan.h"
#include "lib/cuda/kernel_table.h"

namespace qk::bench {
namespace {

// Calls report(a note) with each tiling that may be the best forced in turn.
template <typename Report>
void sweep(const cuda::DeviceLimits &device, const cuda::MoeProblem &problem,
           cuda::ForcedMoe &forced, const Report &report) {
  constexpr double kWorstTimed = 1.25;  // times as long as the best should take
  constexpr int kMostTimed = 10;        // of a family
  constexpr int64_t kMostUnsorted = 64;
  for (const bool sorts : {false, true}) {
    forced = {.sorts = sorts};
    const cuda::MoePlan plan(device, problem, forced);
    if (plan.sorts() != sorts || (!sorts && problem.tokens * problem.top_k > kMostUnsorted)) {
      continue;
    }
    for (const bool is_up : {true, false}) {
      const auto tilings = grouped_tilings(device, (is_up ? plan.up : plan.down).problem);
      std::array<int, std::variant_size_v<cuda::Tiling>> timed{};
      for (size_t i = 0; i < tilings.size(); ++i) {
        const int earlier = timed[tilings[i].tiling.index()]++;
        if (earlier < 3 ||
            (earlier < kMostTimed && tilings[i].cycles < kWorstTimed * tilings[0].cycles)) {
          forced = {.sorts = sorts, .up = is_up ? i : 0, .down = is_up ? 0 : i};
          report(concat(is_up ? "up " : "down ", std::llround(tilings[i].cycles), " cycles"));
        }
      }
    }
  }
  forced = {};
}

void run(const Options &options) {
  cuda::ForcedMoe forced;
  qk_context context{cuda::make_backend({.dependent_launch = options.dependent_launch,
                                         .wgmma = options.wgmma,
                                         .forced_moe = &forced})};
  cuda::DeviceLimits device = cuda::query_limits(0);
  device.has_wgmma = device.has_wgmma && options.wgmma;

  std::cout << "card,kernel,layer,tokens,experts_touched,us,size_ratio,kernels,note\n"
            << std::fixed << std::setprecision(3);
  for (const int64_t bits : options.widths) {
    const std::string name = variant_name(options, options.weights_name(bits));
    for (const Layer &layer : options.layers) {
      const MoeWorkload workload(&context, options, layer, static_cast<int>(bits));
      const PackedExperts &experts = workload.experts()->experts.packed();
      for (const int64_t tokens : options.batches) {
        const auto report = [&](const Routings &routings, const std::string &note) {
          const double microseconds = workload.time(routings);
          std::cout << context.backend->device().name << ',' << name << ',' << layer.name << ','
                    << tokens << ',' << routings.mean_touched() << ',' << microseconds << ','
                    << workload.size_ratio() << ",\"" << workload.plan(tokens).kernel << "\","
                    << note << '\n'
                    << std::flush;
        };
        const Routings uniform(layer, tokens, false);
        report(uniform, "uniform");
        if (!options.sweep) {
          report(Routings(layer, tokens, true), "skewed");
          continue;
        }
        MoeCall call;
        call.x = dense_matrix(nullptr, DType{options.type}, tokens, layer.hidden);
        call.x_precision = static_cast<XPrecision>(options.x_precision);
        call.routing.id_count = experts.count;
        call.top_k = static_cast<int>(layer.top_k);
        sweep(device, cuda::problem_of(experts, call, false), forced,
              [&](const std::string &note) { report(uniform, note); });
      }
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
