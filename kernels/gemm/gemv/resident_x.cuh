// A norm within the product. The whole of a task's x goes to shared memory, and is rewritten there.
// Each CTA does that for itself, so the planner makes them few and large. The loop over tiles is
// bound by instruction issue, and a norm within it would make 40% more instructions.
#pragma once

#include "kernels/gemm/gemv/launch.h"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/gemm/norm.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::gemv {

// The warps share out the rows, and a thread meets the same runs in each pass.
template <typename Config>
class ResidentX {
  using Half = typename Config::Half;

 public:
  __device__ ResidentX(const Args &args, const Task &task, uint32_t warp, uint32_t lane)
      : args_(args), task_(task), warp_(warp), lane_(lane) {}

  // By the whole CTA. Starts the copies of x and the gain.
  __device__ void fetch() const {
    const Norm &norm = args_.product.norm;
    for_each_row([&](uint32_t row) {
      const uint4 *from = source(row);
      for_each_run(row, args_.product.layout.tiles * kTileRuns, [&](uint32_t run, uint4 *at) {
        copy16_cached_or_zero(at, from + run, run < runs());
      });
    });
    copy_async(gains(), norm.gain, runs() * kRun * norm.gain_size, warp_ * kWarpSize + lane_,
               args_.threads);
  }

  // By the whole CTA, once each thread's own copies are complete.
  __device__ void normalize() const {
    const Norm &norm = args_.product.norm;
    auto *sums = reinterpret_cast<float *>(memory_ + args_.memory.sums_at);
    for_each_row([&](uint32_t row) {
      float sum = 0;
      for_each_run(row, runs(), [&](uint32_t, const uint4 *at) {
        sum += sum_of_squares(load_run(at, kTypeOf<Half>));
      });
      sum = sum_over_warp(sum);
      if (lane_ == 0) {
        sums[row * parts() + part()] = sum;
      }
    });
    __syncthreads();
    for_each_row([&](uint32_t row) {
      const float factor =
          norm_factor(norm, sum_over_warp(lane_ < parts() ? sums[row * parts() + lane_] : 0),
                      runs(), [&](int run) { return load_run(source(row) + run, kTypeOf<Half>); });
      for_each_run(row, runs(), [&](uint32_t run, uint4 *at) {
        const FloatRun own_gains = load_run(gains() + run * kRun * norm.gain_size, norm.gain_type);
        *at = narrow_run<Half>(normalized(load_run(at, kTypeOf<Half>), factor, own_gains).values);
      });
    });
    __syncthreads();
  }

 private:
  static constexpr uint32_t kTileRuns = kTileColumns / kRun;

  [[nodiscard]] __device__ const uint4 *source(uint32_t row) const {
    const Matrix &x = args_.product.x;
    return reinterpret_cast<const uint4 *>(static_cast<const Half *>(x.data) +
                                           (task_.first_x_row + row) * x.row_stride);
  }
  [[nodiscard]] __device__ uint8_t *gains() const { return memory_ + args_.memory.gains_at; }
  [[nodiscard]] __device__ uint32_t runs() const {
    return static_cast<uint32_t>(args_.product.x.columns) / kRun;
  }
  [[nodiscard]] __device__ uint32_t parts() const { return 1U << args_.row_shift; }
  [[nodiscard]] __device__ uint32_t part() const { return warp_ & (parts() - 1); }

  template <typename Visit>
  __device__ void for_each_row(Visit visit) const {
#pragma unroll 1
    for (uint32_t item = warp_; item < task_.x_rows * parts(); item += args_.threads / kWarpSize) {
      visit(item >> args_.row_shift);
    }
  }

  template <typename Visit>
  __device__ void for_each_run(uint32_t row, uint32_t end, Visit visit) const {
    const uint32_t first = part() * kWarpSize + lane_;
    uint8_t *at = memory_ + args_.memory.x_at + first / kTileRuns * args_.memory.x_tile_bytes +
                  mma::x_piece_at(row, first % kTileRuns);
#pragma unroll 1
    for (uint32_t run = first; run < end; run += parts() * kWarpSize) {
      visit(run, reinterpret_cast<uint4 *>(at));
      at += 2 * parts() * args_.memory.x_tile_bytes;
    }
  }

  const Args &args_;
  const Task &task_;
  uint32_t warp_;
  uint32_t lane_;
  uint8_t *memory_ = Config::shared_memory();
};

}  // namespace qk::cuda::gemv
