// A consumer warp's way through the two rings.
#pragma once

#include "kernels/formats/record.cuh"
#include "kernels/gemm/wgmma/place.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
class Operands {
 public:
  // `warp` counts within the k-slice.
  __device__ Operands(const Args &args, uint32_t shared, int slice, int warp)
      : args_(args),
        weights_(shared, args.memory.weights, slice),
        x_(shared, args.memory.x, slice),
        first_tile_(TileRange(args.product.layout).begin + slice) {
    const TileLayout &layout = args.product.layout;
    const int slab_at = warp / kBandStrips * layout.ring_slab_bytes;
    const int strip = warp % kBandStrips;
    codes_at_ = kept(slab_at + strip * Config::kTileBytes + lane_at(Config::kBits, lane()));
    record_at_ = kept(slab_at + kBandStrips * Config::kTileBytes + strip * layout.record_bytes);
  }

  [[nodiscard]] __device__ int lane() const { return lane_; }
  [[nodiscard]] __device__ const LanePlaces &places() const { return places_; }

  // Returns the stage's address.
  __device__ uint32_t wait_for_weights() const {
    weights_.wait_until_full();
    return weights_.stage();
  }

  // Only the words that are used are loaded.
  [[nodiscard]] __device__ LaneCodes<Config::kBits> codes() const {
    LaneCodes<Config::kBits> codes;
    codes.load(shared_pointer(weights_.stage() + codes_at_));
    return codes;
  }

  // `round` counts the k-slice's tiles of this task. Only two-level scales depend on it.
  [[nodiscard]] __device__ LaneRecord<typename Config::Format> record(int round = 0) const {
    return {places_, shared_pointer(weights_.stage() + record_at_), first_tile_ + round * slices()};
  }

  // As leave_x(). The stage is released by arriving at the barrier.
  [[nodiscard]] __device__ Barrier leave_weights() {
    const Barrier empty = weights_.empty();
    weights_.advance(slices());
    return empty;
  }

  __device__ void release_weights() { leave_weights().arrive(); }

  // Returns the stage's address.
  [[nodiscard]] __device__ uint32_t wait_for_x() const {
    x_.wait_until_full();
    return x_.stage();
  }

  [[nodiscard]] __device__ const float *x_scales() const { return x_scales_of<Config>(args_, x_); }

  // With groups, the place among those of the task's first row. The others follow it.
  [[nodiscard]] __device__ int first_x_scale(const Task &task) const {
    return args_.tiling.gathers ? 0 : task.first_x_row % kAlignedScales;
  }

  // Goes on to the next stage. The tensor cores may still be reading this one, so it stays in use
  // until it is given to release_x().
  [[nodiscard]] __device__ Barrier leave_x() {
    const Barrier empty = x_.empty();
    x_.advance(slices());
    return empty;
  }

  __device__ void release_x(Barrier empty) const {
    empty.arrive();
    if (is_paired<Config>(args_)) {
      empty.arrive_in_other_cta();
    }
  }

  // A warpgroup with no share of this task still takes its turn at every stage.
  __device__ void skip(int tiles) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      wait_for_weights();
      release_weights();
      skip_x(tile_stages(Config::kXRows, Config::kByteX));
    }
  }

  __device__ void skip_x(int stages) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      x_.wait_until_full();
      release_x(leave_x());
    }
  }

 private:
  [[nodiscard]] __device__ int slices() const { return Config::kByteX ? 1 : args_.tiling.k_slices; }

  const Args &args_;
  int lane_ =
      static_cast<int>(Config::kByteX ? kept(threadIdx.x % kWarpSize) : threadIdx.x % kWarpSize);
  LanePlaces places_{args_.product.layout, lane() / 4};
  Ring weights_;
  Ring x_;
  int first_tile_;
  // Within a stage of weights.
  uint32_t codes_at_;
  uint32_t record_at_;
};

}  // namespace qk::cuda::wgmma
