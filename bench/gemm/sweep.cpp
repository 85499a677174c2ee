// Times the tilings that the planner chooses among, beside what its cost model expects of them.
// Each problem's first row is the planner's choice.

#include <algorithm>
#include <iostream>

#include "bench/gemm/workload.h"
#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/gemm/cost_model.h"
#include "lib/cuda/kernel_table.h"

namespace qk::bench {
namespace {

// Tilings that are expected to take this many times as long as the best are not worth timing.
constexpr double kWorstTimed = 1.4;

struct Candidate {
  cuda::Tiling tiling;
  double cycles;
};

std::vector<Candidate> ranked_candidates(const cuda::DeviceLimits &device,
                                         const WeightFormat &format, int64_t m) {
  std::vector<Candidate> ranked;
  for (const cuda::Tiling &tiling : cuda::candidate_tilings(device, format, m)) {
    ranked.push_back({tiling, cuda::estimate_cycles(device, format, m, tiling)});
  }
  std::ranges::stable_sort(ranked, {}, &Candidate::cycles);
  const double limit = kWorstTimed * ranked.front().cycles;
  std::erase_if(ranked, [limit](const Candidate &candidate) { return candidate.cycles > limit; });
  return ranked;
}

void print_tiling(const cuda::Tiling &any, const cuda::TileLayout &layout, int64_t m) {
  if (const auto *tiling = std::get_if<cuda::mma::Tiling>(&any)) {
    std::cout << "mma," << tiling->x_rows << ',' << tiling->slice_warps << ',' << tiling->k_slices
              << ',' << tiling->cluster << ',' << cuda::mma::kStages << ','
              << cuda::mma::Memory(layout, *tiling, m).total_bytes;
    return;
  }
  const auto &tiling = std::get<cuda::wgmma::Tiling>(any);
  std::cout << (tiling.paired ? "paired," : "wgmma,") << tiling.x_rows << ',' << tiling.n_tasks
            << ',' << tiling.k_slices << ',' << tiling.cluster << ',' << tiling.weight_stages << ','
            << cuda::wgmma::Memory(layout, tiling).total_bytes;
}

void run(const Options &options) {
  cuda::Tiling forced;
  qk_context context{cuda::make_backend({.dependent_launch = options.dependent_launch,
                                         .wgmma = options.wgmma,
                                         .forced_tiling = &forced})};
  cuda::DeviceLimits device = cuda::query_limits(0);
  device.has_wgmma = device.has_wgmma && options.wgmma;

  std::cout << "bits,n,k,m,family,x_rows,warps_or_parts,k_slices,cluster,stages,shared,cycles,us\n";
  for (const int64_t bits : options.widths) {
    for (const Shape shape : options.shapes) {
      const Workload workload(&context, options, shape, static_cast<int>(bits));
      const WeightFormat &format = workload.weights()->weights.packed().format;
      for (const int64_t m : options.batches) {
        for (const auto &[tiling, cycles] : ranked_candidates(device, format, m)) {
          forced = tiling;
          std::cout << bits << ',' << shape.n << ',' << shape.k << ',' << m << ',';
          print_tiling(tiling, cuda::TileLayout(format), m);
          std::cout << ',' << cycles << ',' << workload.time(m) << '\n' << std::flush;
        }
      }
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
