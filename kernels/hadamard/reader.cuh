// From a row of x to a CTA's fold, with the levels that lie within a line.
#pragma once

#include "kernels/hadamard/fold.cuh"

namespace qk::cuda::transform {

template <typename Runs, bool kHasBefore>
class Reader {
 public:
  __device__ Reader(const Args &args, const Fold &fold, unsigned row, unsigned part)
      : split_(args.split),
        fold_(fold),
        x_(args.call.x, row),
        before_(args.call.before),
        part_(part) {}

  // Returns the peak of what this thread has read.
  __device__ float read() {
    if (split_.parts == 1) {
      read<1, 4>();
    } else if (split_.parts == 2) {
      read<2, 2>();
    } else if (split_.parts == 4 || sizeof(Load) > 16) {
      read<4, 1>();
    } else {
      read<8, 1>();
    }
    return peak_;
  }

 private:
  struct NoFactors {};
  struct Load {
    typename Runs::Fetched x;
    [[no_unique_address]] std::conditional_t<kHasBefore, Run, NoFactors> before;
  };

  // A thread has loads in flight from `kSources` stretches, for each of `kRuns` runs of the fold.
  template <int kSources, int kRuns>
  __device__ void read() {
#pragma unroll 1
    for (unsigned first = 0; first < split_.runs; first += kRuns * blockDim.x) {
      Place places[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        // Threads beyond the last run repeat it, since shuffles need them.
        const unsigned at = min(first + run * blockDim.x + threadIdx.x, split_.runs - 1) * kRun;
        places[run] = {at >> split_.padded_shift, at & ((1 << split_.padded_shift) - 1)};
      }
      Run sums[kRuns] = {};
#pragma unroll 1
      for (unsigned source = 0; source < (kRuns == 1 ? split_.parts : kSources);
           source += kSources) {
        add_sources<kSources>(sums, places, source);
      }
#pragma unroll
      for (int run = 0; run < kRuns && first + run * blockDim.x < split_.runs; ++run) {
        transform_line(sums[run]);
        if (first + run * blockDim.x + threadIdx.x < split_.runs) {
          fold_.write(places[run].piece, places[run].at, sums[run]);
        }
      }
    }
  }

  template <int kSources, int kRuns>
  __device__ void add_sources(Run (&sums)[kRuns], const Place (&places)[kRuns], unsigned first) {
    Load loads[kRuns][kSources];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int source = 0; source < kSources; ++source) {
        const unsigned column = places[run].column(split_, first) + source * split_.width;
        loads[run][source].x = Runs::fetch(x_, column, places[run].count(split_));
        if constexpr (kHasBefore) {
          loads[run][source].before = Runs::read(before_, column, places[run].count(split_));
        }
      }
    }
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int source = 0; source < kSources; ++source) {
        sums[run].add(values_of(loads[run][source]), walsh_sign(first) * walsh_sign(source));
      }
    }
  }

  __device__ Run values_of(const Load &load) {
    Run values = Runs::widened(load.x);
    if constexpr (kHasBefore) {
      values.multiply(load.before);
      const auto larger = [&](int i) {
        return fmaxf(fabsf(values.at[i]), fabsf(values.at[i + 1]));
      };
      peak_ = fmaxf(peak_, fmaxf(fmaxf(larger(0), larger(2)), fmaxf(larger(4), larger(6))));
    }
    return values;
  }

  [[nodiscard]] __device__ float walsh_sign(unsigned source) const {
    return __popc(source & part_) % 2 != 0 ? -1.0F : 1.0F;
  }

  const Split &split_;
  const Fold &fold_;
  Row x_;
  Row before_;
  unsigned part_;
  float peak_ = hadamard::kLeastPeak;
};

}  // namespace qk::cuda::transform
