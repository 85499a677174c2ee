// What qkernels_sweep wrote on an H100, and how well some costs choose among those tilings. It
// needs no GPU.
#pragma once

#include <algorithm>
#include <istream>
#include <limits>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "lib/cuda/gemm/cost_model.h"

namespace qk::bench {

inline constexpr cuda::DeviceLimits kH100{132,  232448, 1693,
                                          true, true,   {0, 132, 66, 39, 30, 22, 17, 15, 15}};
inline constexpr double kH100Megahertz = 1980;

// One problem, with every tiling that the planner has for it today.
class RecordedSweep {
 public:
  struct Candidate {
    std::string name;
    cuda::Work work;
    bool byte_x;
    double microseconds;  // 0 if it was not timed
  };

  explicit RecordedSweep(const std::string &line) {
    std::istringstream fields(line);
    std::getline(fields, problem, ',');
    std::map<std::string, double> times;
    for (std::string name, time;
         std::getline(fields, name, ',') && std::getline(fields, time, ',');) {
      times[name] = std::stod(time);
    }

    std::string format_name;
    WeightFormat format;
    int scale_size = 0;
    int64_t m = 0;
    cuda::Needs needs;
    cuda::DeviceLimits device = kH100;
    if (times.empty() ||
        !(std::istringstream(problem) >> format_name >> format.scales.span_columns >> scale_size >>
          format.n >> format.k >> m >> needs.gain_size >> device.has_wgmma >> needs.byte_x)) {
      throw std::invalid_argument("this is not a line of qkernels_sweep: " + line);
    }
    format.id = format_named(format_name);
    format.scales.type = scale_size == 1 ? DType::kFloat8E8M0
                                         : (scale_size == 2 ? DType::kFloat16 : DType::kFloat32);
    format.stored_k = format.k;
    format.has_block_scales = needs.byte_x && cuda::x_has_groups(cuda::TileLayout(format).mode);
    best_ =
        std::ranges::min_element(times, {}, [](const auto &entry) { return entry.second; })->second;
    for (const cuda::Tiling &tiling : cuda::candidate_tilings(device, format, m, needs)) {
      const std::string name = cuda::name_of(tiling, cuda::TileLayout(format));
      const Candidate &added =
          candidates.emplace_back(Candidate{name, cuda::work_of(device, format, m, tiling, needs),
                                            cuda::has_byte_x(tiling), times[name]});
      if (!added.byte_x && added.microseconds != 0) {
        best_exact_ = std::min(best_exact_, added.microseconds);
      }
    }
  }

  [[nodiscard]] const Candidate &choice(const cuda::Costs &costs) const {
    const Candidate *cheapest = &candidates.front();
    double least = std::numeric_limits<double>::infinity();
    for (const Candidate &candidate : candidates) {
      const double cycles = cuda::estimate_cycles(candidate.work, costs);
      if (cycles < least) {
        cheapest = &candidate;
        least = cycles;
      }
    }
    return *cheapest;
  }

  // A choice's time over the best one's. What was not worth timing counts as bad.
  [[nodiscard]] double loss(const Candidate &chosen) const {
    constexpr double kUntimed = 1.4;
    return chosen.microseconds == 0 ? kUntimed : chosen.microseconds / best_;
  }

  // What a choice that rounds x loses against the best one that does not, as a share of that.
  [[nodiscard]] double loss_by_rounding(const Candidate &chosen) const {
    return chosen.byte_x ? std::max(chosen.microseconds / best_exact_ - 1, 0.0) : 0;
  }

  std::string problem;
  std::vector<Candidate> candidates;

 private:
  double best_ = 0;
  double best_exact_ = std::numeric_limits<double>::infinity();
};

inline std::vector<RecordedSweep> read_sweeps(std::istream &lines) {
  std::vector<RecordedSweep> sweeps;
  for (std::string line; std::getline(lines, line);) {
    sweeps.emplace_back(line);
  }
  return sweeps;
}

}  // namespace qk::bench
