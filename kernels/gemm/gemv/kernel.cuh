// The product for a few rows of x, on mma.sync, for every card. Reading the weights is the whole
// cost, and a small matrix is read in four microseconds, so there is little else.
//
//   W: global ----------------------> registers -decode-> operand A (16 rows of W)
//   x: global -cp.async, through L1-> the warp's own stages -ldmatrix-> operand B (8 rows of x)
//   y: accumulators -> added across k-slices in shared memory -> rounded -> global
//
// A CTA takes a strip or a few, and its warps split k. Each loads one tile ahead, and meets no
// barrier until the end. The bytes in flight come from having 32 warps on an SM; so each
// instruction of the set-up is issued eight times by every scheduler, and is worth saving.
//
//             tile 0   tile 1   tile 2   tile 3   tile 4 ...
//   strip 0   warp 0   warp 1   warp 2   warp 3   warp 0
#pragma once

#include "kernels/gemm/config.cuh"
#include "kernels/gemm/gemv/feeds.cuh"
#include "kernels/gemm/gemv/normalizer.cuh"
#include "kernels/gemm/gemv/one_row.cuh"
#include "kernels/gemm/mma/exact_accumulators.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::gemv {

// A warp's tiles. It leaves their sums at the start of its stages.
template <typename Config, typename Accumulators, int kXRows>
__device__ __forceinline__ void sum_slice(const Args &args, const Task &task, uint8_t *stages,
                                          int strip, int slice, int warp, int lane) {
  constexpr int kStrips = warp_strips(Config::kXRows, Config::kBits);
  WeightFeed<Config, kStrips> weights(args, task.payload, strip, slice, lane);
  typename Accumulators::Codes next;
  weights.load_next(next, stages);
  Accumulators accumulators(args.product, task, strip, lane);
  InputFeed<kXRows> inputs(args, task, slice, lane);
  if constexpr (Config::kTableBytes != 0) {
    Config::load_tables(warp * kWarpSize + lane, args.tiling.warps() * kWarpSize);
    __syncthreads();
  }
  wait_for_previous_kernel();
  inputs.copy_next(stages);
  allow_next_kernel();
  if (args.product.norm.is_present()) {
    copy_gains(args, stages, slice, lane);
    find_factors<Config>(args, task, stages, warp, lane);
  }

  int full_at = 0;
  int tile = slice;
#pragma unroll 1
  do {
    typename Accumulators::Codes codes;
    memcpy(codes, next, sizeof codes);
    uint8_t *stage = stages + full_at;
    full_at ^= args.memory.stage_bytes;
    tile += args.tiling.k_slices;
    wait_for_all_copies();
    __syncwarp();
    if (tile < args.product.layout.tiles) {
      inputs.copy_next(stages + full_at);
      weights.load_next(next, stages + full_at);
    }
    if (args.product.norm.is_present()) {
      copy_gains(args, stages + full_at, tile, lane);
      normalize_tile<Config>(args, stage, task.x_rows, lane);
    }
    accumulators.add_tile(codes, {stage + args.memory.x_at, stage});
  } while (tile < args.product.layout.tiles);

  __syncwarp();
#pragma unroll
  for (int i = 0; i < kStrips * Config::kPatches; ++i) {
    reinterpret_cast<float4 *>(stages + i * kPatchBytes)[lane] =
        without_terms<typename Config::Half>(
            args.product.epilogue, accumulators.patch(i / Config::kPatches, i % Config::kPatches),
            lane);
  }
}

// Adds up one patch of the k-slices, in their order, and writes it. The barrier comes as late as it
// can, so that only the sum waits for the slowest warp.
template <typename Config>
__device__ __forceinline__ void finish_patch(const Args &args, const uint8_t *first, int strip,
                                             int patch, int lane, bool at_barrier) {
  LaneOutput<typename Config::Half> output(args.product.epilogue, args.scheduler.own_task(), strip,
                                           patch * kPatchXRows, lane);
  output.template write_summed<1>([&](float4(&totals)[1]) {
    constexpr int kInFlight = 4;
    if (at_barrier) {
      sync_threads(args.tiling.warps() * kWarpSize);
    }
#pragma unroll 1
    for (int left = args.tiling.k_slices; left > 0; left -= kInFlight) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, first += args.memory.warp_bytes) {
        totals[0] =
            plus(totals[0], i < left ? reinterpret_cast<const float4 *>(first)[lane] : float4{});
      }
    }
  });
}

template <typename Config>
__global__ void __maxnreg__(max_registers(Config::kXRows, Config::kBits, Config::kMode))
    multiply(const __grid_constant__ Args args) {
  constexpr int kStrips = warp_strips(Config::kXRows, Config::kBits);
  constexpr int kWarpPatches = kStrips * Config::kPatches;
  const auto lane = static_cast<int>(threadIdx.x);
  const auto slice = static_cast<int>(uniform(threadIdx.y));
  const auto group = static_cast<int>(uniform(threadIdx.z));
  __builtin_assume(lane >= 0 && lane < kWarpSize);
  const int warp = group * args.tiling.k_slices + slice;
  args.head_start.prefetch(warp, lane);
  if (!args.product.early_reads) {
    wait_for_previous_kernel();
  }
  const Task task = args.scheduler.own_task();
  if (task.is_empty()) {
    wait_for_previous_kernel();  // the next kernel waits for this one alone
    return;
  }
  // A warp past the edge of W repeats the last strips. Its accumulators are never written.
  const int strip = task.first_strip + min(group * kStrips, task.strips - kStrips);
  uint8_t *const stages =
      shared_pointer(uniform(shared_address(Config::shared_memory()) + args.memory.warps_at +
                             warp * args.memory.warp_bytes));

  constexpr bool kMayHaveOneRow = Config::kXRows == kPatchXRows &&
                                  Config::kMode == ScaleMode::kGeneral &&
                                  Config::Format::kTraits.is_scalar();
  if (kMayHaveOneRow && args.tiling.one_row) {
    if constexpr (kMayHaveOneRow) {
      uint8_t *zeros =
          stages + lane / 16 * args.memory.stage_bytes + args.memory.x_at + kTileRowBytes;
      reinterpret_cast<uint4 *>(zeros)[lane % 16] = {};
      sum_slice<Config, OneRowAccumulators<Config, kStrips>, 1>(args, task, stages, strip, slice,
                                                                warp, lane);
    }
  } else {
    sum_slice<Config, mma::ExactAccumulators<Config, kStrips>, Config::kXRows>(
        args, task, stages, strip, slice, warp, lane);
  }
  if (slice >= kWarpPatches) {
    arrive_threads(args.tiling.warps() * kWarpSize);
    return;
  }
  int item = slice;
#pragma unroll 1
  do {
    finish_patch<Config>(args, stages - slice * args.memory.warp_bytes + item * kPatchBytes,
                         group * kStrips + item / Config::kPatches, item % Config::kPatches, lane,
                         item == slice);
    item += args.tiling.k_slices;
  } while (kWarpPatches > 1 && item < kWarpPatches);
}

}  // namespace qk::cuda::gemv
