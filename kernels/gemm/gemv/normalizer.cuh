// A norm within the product. Each CTA finds the factors of its rows for itself, while its first
// weights travel, and each warp then rewrites its tiles of x where they lie in shared memory.
#pragma once

#include "kernels/gemm/gemv/feeds.cuh"
#include "kernels/gemm/norm.cuh"

namespace qk::cuda::gemv {

// By the whole CTA. Leaves the factors in both of the warp's stages.
template <typename Config>
__device__ __forceinline__ void find_factors(const Args &args, const Task &task, uint8_t *stages,
                                             int warp, int lane) {
  const Matrix &x = args.product.x;
  auto *sums = reinterpret_cast<double *>(Config::shared_memory());
  const int parts = 1 << args.row_shift;
#pragma unroll 1
  for (int item = warp; item < task.x_rows * parts; item += args.tiling.warps()) {
    const uint16_t *row = static_cast<const uint16_t *>(x.data) +
                          (task.first_x_row + (item >> args.row_shift)) * x.row_stride;
    const int columns = static_cast<int>(x.columns);
    const int step = parts * kWarpSize * kRun;
    double sum = 0;
#pragma unroll 1
    for (int column = ((item & (parts - 1)) * kWarpSize + lane) * kRun; column < columns;
         column += 2 * step) {
      // Two loads in flight.
      const uint4 runs[] = {*reinterpret_cast<const uint4 *>(row + column),
                            column + step < columns
                                ? *reinterpret_cast<const uint4 *>(row + column + step)
                                : uint4{}};
#pragma unroll
      for (const uint4 &run : runs) {
        sum +=
            sum_of_squares<typename Config::Half>(load_run(&run, kTypeOf<typename Config::Half>));
      }
    }
    sum = sum_over_lanes(sum);
    if (lane == 0) {
      sums[item] = sum;
    }
  }
  __syncthreads();
  const int row = lane >> args.row_shift;
  const double sum = sum_over_lanes(row < task.x_rows ? sums[lane] : 0, parts);
  if (row < task.x_rows && (lane & (parts - 1)) == 0) {
    uint8_t *factor = stages + args.memory.gains_at + Memory::kGainsBytes + row * sizeof(float);
    *reinterpret_cast<float *>(factor) =
        *reinterpret_cast<float *>(factor + args.memory.stage_bytes) =
            norm_factor(args.product.norm, sum);
  }
}

// By a whole warp. Starts the copy of a tile's gains, if there is such a tile.
__device__ __forceinline__ void copy_gains(const Args &args, uint8_t *stage, int tile, int lane) {
  const int size = args.product.norm.gain_size;
  const int at = tile * kTileColumns * size + lane * kLaneBytes;
  if (tile < args.product.layout.tiles && lane * kLaneBytes < kTileColumns * size) {
    copy16_cached_or_zero(stage + args.memory.gains_at + lane * kLaneBytes,
                          static_cast<const uint8_t *>(args.product.norm.gain) + at,
                          at < static_cast<int>(args.product.x.columns) * size);
  }
}

// By a whole warp, to which the stage is visible before and after.
template <typename Config>
__device__ __forceinline__ void normalize_tile(const Args &args, uint8_t *stage, uint32_t rows,
                                               int lane) {
  using Half = typename Config::Half;
  const LaneRuns runs(lane);
  const uint8_t *gains_at = stage + args.memory.gains_at;
  const auto *factors = reinterpret_cast<const float *>(gains_at + Memory::kGainsBytes);
  const FloatRun gains = load_run(gains_at + runs.index * kRun * args.product.norm.gain_size,
                                  args.product.norm.gain_type);
#pragma unroll 1
  for (uint32_t row = runs.first_row; row < rows; row += 2) {
    auto *run =
        reinterpret_cast<uint4 *>(stage + args.memory.x_at + mma::x_piece_at(row, runs.index));
    *run = narrow_run<Half>(normalized(load_run(run, kTypeOf<Half>), factors[row], gains).values);
  }
  __syncwarp();
}

}  // namespace qk::cuda::gemv
