// The copies that fill a stage of the ring, one band after another. Each warpgroup copies its own
// slab, and the CTA shares the panel of x.
#pragma once

#include "kernels/gemm/transposed/launch.h"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::transposed {

template <typename Config>
class Feed {
  static constexpr int kGroupThreads = kQuarters * kWarpSize;
  static constexpr int kGroupBytes = kGroupThreads * kLaneBytes;  // that they copy at a time
  static constexpr int kCodesBytes = kBandStrips * Config::kTileBytes;

 public:
  // A warpgroup past the edge of W repeats the last tile. Its sums are never written.
  __device__ Feed(const Args &args, int first_band) : args_(args) {
    const TileLayout &layout = args.layout;
    const int tile = min(static_cast<int>(blockIdx.x * blockDim.z + threadIdx.z), layout.tiles - 1);
    const int own_byte = thread % kGroupThreads * kLaneBytes;
    const int64_t first_strip = int64_t{first_band} * kBandStrips;
    slab_to_ = kept(args.memory.slabs_at + threadIdx.z * args.memory.slab_bytes + own_byte);
    records_left_ = static_cast<int>(kept(kBandStrips * layout.record_bytes - own_byte));
    x_left_ = static_cast<int>(kept(args.x.panel_bytes() - thread * kLaneBytes));
    codes_ = args.payload + layout.codes_at(first_strip, tile) + own_byte;
    records_ = args.payload + layout.record_at(first_strip, tile) + own_byte;
    x_ = args.x.at(blockIdx.z, first_band) + thread * kLaneBytes;
    codes_step_ = layout.slab_at(1, 0);
    records_step_ = layout.record_at(kBandStrips, 0) - layout.record_at(0, 0);
  }

  __device__ void copy_next_weights(uint8_t *stage) {
    uint8_t *to = stage + slab_to_;
#pragma unroll
    for (int at = 0; at < kCodesBytes; at += kGroupBytes) {
      if (at + kGroupBytes <= kCodesBytes ||
          at + thread % kGroupThreads * kLaneBytes < kCodesBytes) {
        copy16_async(to + at, codes_ + at);
      }
    }
#pragma unroll
    for (int at = 0; at < kBandStrips * max_record_bytes(Config::kMode); at += kGroupBytes) {
      if (at < records_left_) {
        copy16_async(to + kCodesBytes + at, records_ + at);
      }
    }
    codes_ += codes_step_;
    records_ += records_step_;
  }

  __device__ void copy_next_x(uint8_t *stage) {
#pragma unroll
    for (int i = 0; i < Config::kXRows * kPanelRowBytes / kGroupBytes; ++i) {
      const int at = i * threads * kLaneBytes;
      if (at < x_left_) {
        copy16_async(stage + thread * kLaneBytes + at, x_ + at);
      }
    }
    x_ += args_.x.panel_bytes();
  }

  int thread = static_cast<int>((threadIdx.z * kQuarters + threadIdx.y) * kWarpSize + threadIdx.x);
  int threads = static_cast<int>(blockDim.z) * kGroupThreads;

 private:
  const Args &args_;
  uint32_t slab_to_;
  int records_left_;
  int x_left_;
  const uint8_t *codes_;
  const uint8_t *records_;
  const uint8_t *x_;
  int64_t codes_step_;
  int64_t records_step_;
};

}  // namespace qk::cuda::transposed
