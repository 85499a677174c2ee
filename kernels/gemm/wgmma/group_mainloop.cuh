// A warp's share of one task, for FP8 weights in blocks, whose x has a scale for each tile too.
//
// A lane has few rows of operand A and many of B, and needs the scales of them all after every
// tile. Those of x differ from row to row, but a block of W has just one. So here x is operand A
// and W is operand B, and the sums are transposed at the end. While one warpgroup promotes its
// sums, the tensor cores work for another.
#pragma once

#include "kernels/gemm/wgmma/byte_operands.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
class GroupMainloop {
  static constexpr int kStrips = Share<Config>::kStrips;
  static constexpr int kPatches = Share<Config>::kPatches;
  using Accumulators = float[4 * kStrips * kPatches];
  // An instruction gives a warp two patches of each strip: in part p, patches p and p + kParts.
  static constexpr int kParts = kPatches / 2;
  using Rows = Descriptor<kPanelRowBytes, kParts * kPanelAlignment>;
  static_assert(kBandRows == kBlockScaleRows);

 public:
  __device__ GroupMainloop(Operands<Config> &operands, const Task &task, Share<Config> share)
      : operands_(operands),
        // This is 0. If the compiler knew, it would stall to move the scales to uniform registers.
        first_pair_(operands.places().layout, static_cast<int>(threadIdx.y)),
        x_at_(share.warpgroup_row() * kPanelRowBytes),
        x_scales_at_(operands.first_x_scale(task) + share.first_row() + operands.lane() / 4) {}

  __device__ void run(Accumulators &accumulators, int tiles) {
    wait_for_tile();
#pragma unroll 1
    do {
      add_tile(accumulators, --tiles > 0);
    } while (tiles > 0);
#pragma unroll
    for (int i = 0; i < 4 * kStrips * kPatches; i += 2) {
      const float2 values = transpose_matrix(float2{accumulators[i], accumulators[i + 1]});
      memcpy(&accumulators[i], &values, sizeof values);
    }
  }

 private:
  struct Scales {
    float of_x[kPatches];
    float2 of_w[kSwappedBands];  // a band's even rows, and its odd rows
  };

  __device__ void wait_for_tile() {
    weights_ = operands_.wait_for_weights();
    x_ = operands_.wait_for_x();
  }

  // A task of one band multiplies whatever lies where the second would, and never writes that.
  __device__ void add_tile(Accumulators &accumulators, bool has_next) {
    const Scales scales = load_scales();
    const Rows x(x_ + x_at_);
    const StoredCodes codes(weights_);
    const Barrier weights_in_use = operands_.leave_weights();
    const Barrier x_in_use = operands_.leave_x();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      start(x + part * kPanelAlignment, codes);
      if (part + 1 == kParts && has_next) {
        wait_for_tile();
      }
      wgmma_wait<0>();
      pin_registers(sums_);
      if (part + 1 == kParts) {
        weights_in_use.arrive();
        operands_.release_x(x_in_use);
      }
      promote(accumulators, scales, part);
    }
  }

  __device__ void start(Rows x, StoredCodes codes) {
    constexpr int kN = kStrips * kStripRows;
    wgmma_fence();
    wgmma_multiply_add_shared<kN, false>(sums_, x, codes.quarter(0));
#pragma unroll
    for (int i = 1; i < kQuarters; ++i) {
      wgmma_multiply_add_shared<kN>(sums_, x + i * kQuarterBytes, codes.quarter(i));
    }
    wgmma_commit();
  }

  [[nodiscard]] __device__ Scales load_scales() const {
    Scales scales;
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      scales.of_x[patch] = operands_.x_scales()[x_scales_at_ + patch * kPatchXRows];
    }
#pragma unroll
    for (int band = 0; band < kSwappedBands; ++band) {
      const uint8_t *record = shared_pointer(weights_ + block_scales_at(band));
      scales.of_w[band] = LaneRecord<typename Config::Format>(first_pair_, record).scales(0);
    }
    return scales;
  }

  // A strip's sums are those of its even rows and then of its odd rows, each for two patches.
  __device__ void promote(Accumulators &accumulators, const Scales &scales, int part) const {
#pragma unroll
    for (int i = 0; i < 8 * kStrips; ++i) {
      const int strip = i / 8;
      const int patch = part + i / 2 % 2 * kParts;
      const int in_patch = i / 4 % 2 * 2 + i % 2;
      const float scale =
          of_row_of_w(scales.of_w[strip / kBandStrips], in_patch) * scales.of_x[patch];
      float &total = accumulators[4 * (strip * kPatches + patch) + in_patch];
      total = fmaf(sums_[i], scale, total);
    }
    pin_registers(accumulators);
  }

  Operands<Config> &operands_;
  LanePlaces first_pair_;
  int x_at_;
  int x_scales_at_;
  uint32_t weights_;  // the stages of the next tile
  uint32_t x_;
  float sums_[8 * kStrips] = {};
};

}  // namespace qk::cuda::wgmma
