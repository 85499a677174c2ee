// A warp's steps of columns of y, for the CTA's rows of x, on either kind of instruction.
#pragma once

#include "kernels/gemm/transposed/launch.h"
#include "kernels/ptx/mma.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace qk::cuda::transposed {

inline constexpr int kBurstStrips = 2;  // that are decoded, and then multiplied, together

template <typename Config>
inline constexpr int kWarpSteps = kQuarterSteps / tile_warpgroups(Config::kXRows);

template <typename Config>
using Burst = Fragment[kBurstStrips][kWarpSteps<Config>];

template <typename Config>
class MmaAccumulators {
 public:
  __device__ explicit MmaAccumulators(int /*rows*/) {}

  __device__ void add(const Burst<Config> &weights, const uint8_t *panel, int first_strip) {
    const uint32_t lane = threadIdx.x;
    const uint32_t row = lane / 16 * kPatchXRows + lane % 8;
#pragma unroll
    for (int strip = 0; strip < kBurstStrips; ++strip) {
      const uint32_t piece = (2 * (first_strip + strip) + lane / 8 % 2) ^ lane % 8;
#pragma unroll
      for (int patch = 0; patch < Config::kPatches; patch += 2) {
        Pair x[4];
        load_matrices(x, panel + (patch * kPatchXRows + row) * kPanelRowBytes + piece * kLaneBytes);
#pragma unroll
        for (int i = 0; i < 2 * kQuarterSteps; ++i) {
          multiply_add<typename Config::Half>(accumulators_[i / 2][patch + i % 2],
                                              weights[strip][i / 2], x[i % 2 * 2],
                                              x[i % 2 * 2 + 1]);
        }
      }
    }
  }

  __device__ void wait_for_burst_before() {}
  __device__ void finish() {}

  [[nodiscard]] __device__ float at(int step, int index) const {
    return accumulators_[step][index / 4][index % 4];
  }

 private:
  float accumulators_[kQuarterSteps][Config::kPatches][4] = {};
};

template <typename Config>
class WgmmaAccumulators {
 public:
  __device__ explicit WgmmaAccumulators(int rows) : rows_(rows) {}

  // This burst may still be reading its panel when the call returns.
  __device__ void add(const Burst<Config> &weights, const uint8_t *panel, int first_strip) {
    const PanelDescriptor first =
        PanelDescriptor(shared_address(panel)) + first_strip * kStripRows * 2;
    rows_ <= Config::kXRows / 2 ? start<Config::kXRows / 2>(weights, first)
                                : start<Config::kXRows>(weights, first);
  }

  __device__ void wait_for_burst_before() { wgmma_wait<1>(); }

  __device__ void finish() {
    wgmma_wait<0>();
    pin_registers(accumulators_);
  }

  [[nodiscard]] __device__ float at(int /*step*/, int index) const { return accumulators_[index]; }

 private:
  template <int kWidth>
  __device__ void start(const Burst<Config> &weights, PanelDescriptor first) {
    wgmma_fence();
#pragma unroll
    for (int strip = 0; strip < kBurstStrips; ++strip) {
      wgmma_multiply_add<typename Config::Half, kWidth>(accumulators_, weights[strip][0],
                                                        first + strip * kStripRows * 2);
    }
    wgmma_commit();
  }

  int rows_;
  float accumulators_[4 * Config::kPatches] = {};
};

}  // namespace qk::cuda::transposed
