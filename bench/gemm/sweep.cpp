// Times the tilings that the planner chooses among, for qkernels_fit. A line of output is a
// problem, and then each tiling with its microseconds.

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "bench/gemm/workload.h"
#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/gemm/cost_model.h"
#include "lib/cuda/kernel_table.h"

namespace qk::bench {
namespace {

struct Candidate {
  cuda::Tiling tiling;
  double cycles;
};

// The model is trusted only to rule out the hopeless, and less so between families.
std::vector<Candidate> worth_timing(const cuda::DeviceLimits &device, const WeightFormat &format,
                                    int64_t m, const cuda::Needs &needs) {
  constexpr double kWorstInFamily = 1.5;
  constexpr double kWorst = 2;
  constexpr int kMostOfFamily = 16;
  std::vector<Candidate> ranked;
  for (const cuda::Tiling &tiling : cuda::candidate_tilings(device, format, m, needs)) {
    ranked.push_back(
        {tiling, cuda::estimate_cycles(cuda::work_of(device, format, m, tiling, needs))});
  }
  std::ranges::stable_sort(ranked, {}, &Candidate::cycles);
  std::vector<Candidate> chosen;
  for (const Candidate &candidate : ranked) {
    const auto is_kin = [&](const Candidate &other) {
      return other.tiling.index() == candidate.tiling.index() &&
             cuda::has_byte_x(other.tiling) == cuda::has_byte_x(candidate.tiling);
    };
    if (candidate.cycles <= kWorst * ranked.front().cycles &&
        candidate.cycles <= kWorstInFamily * std::ranges::find_if(ranked, is_kin)->cycles &&
        std::ranges::count_if(chosen, is_kin) < kMostOfFamily) {
      chosen.push_back(candidate);
    }
  }
  return chosen;
}

void run(const Options &options) {
  cuda::Tiling forced;
  qk_context context{cuda::make_backend({.dependent_launch = options.dependent_launch,
                                         .wgmma = options.wgmma,
                                         .forced_tiling = &forced})};
  cuda::DeviceLimits device = cuda::query_limits(0);
  device.has_wgmma = device.has_wgmma && options.wgmma;

  const DType type{options.type};
  std::cout << std::fixed << std::setprecision(2);
  for (const int64_t bits : options.widths) {
    for (const Shape shape : options.shapes) {
      const Workload workload(&context, options, shape, static_cast<int>(bits));
      const WeightFormat &format = workload.weights()->weights.packed().format;
      const cuda::Needs needs{.gain_size = options.norm ? size_of(type) : 0,
                              .byte_x = takes_byte_x(device, format, type,
                                                     static_cast<XPrecision>(options.x_precision))};
      for (const int64_t m : options.batches) {
        std::cout << format.traits().name << ' ' << format.scales.span_columns << ' '
                  << size_of(format.scales.type) << ' ' << shape.n << ' ' << shape.k << ' ' << m
                  << ' ' << needs.gain_size << ' ' << options.wgmma << ' ' << needs.byte_x;
        for (const auto &[tiling, cycles] : worth_timing(device, format, m, needs)) {
          forced = tiling;
          std::cout << ',' << cuda::name_of(tiling, cuda::TileLayout(format)) << ','
                    << workload.time(m);
        }
        std::cout << '\n' << std::flush;
      }
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
