// The product for a few rows of x, on mma.sync, for every card. Reading the weights is the whole
// cost, and a small matrix is read in four microseconds, so there is little else: a ring's set-up
// and barriers would cost three more.
//
//   W: global ----------------------> registers -decode-> operand A (16 rows of W)
//   x: global -cp.async, through L1-> the warp's own tile -ldmatrix-> operand B (8 rows of x)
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
#include "kernels/gemm/gemv/one_row.cuh"
#include "kernels/gemm/gemv/resident_x.cuh"
#include "kernels/gemm/mma/exact_accumulators.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::gemv {

// A thread's part in the work.
struct Place {
  int lane;
  int slice;
  int group;  // the warp's number in its k-slice
  int warp;
};

// Where the k-slices leave a lane's accumulators of one of its warp's patches.
template <typename Config>
__device__ __forceinline__ float4 *slices_of(const Args &args, const Place &place, int patch) {
  constexpr int kWarpPatches = warp_strips(Config::kXRows, Config::kBits) * Config::kPatches;
  return reinterpret_cast<float4 *>(Config::shared_memory()) +
         (place.group * kWarpPatches + patch) * args.tiling.k_slices * kWarpSize + place.lane;
}

// A warp's tiles.
template <typename Config, typename Accumulators, int kXRows>
__device__ __forceinline__ void sum_slice(const Args &args, const Task &task, const Place &place) {
  constexpr int kStrips = warp_strips(Config::kXRows, Config::kBits);
  const auto [lane, slice, group, warp] = place;
  // A warp past the edge of W repeats the last strips. Its accumulators are never written.
  const int strip = task.first_strip + min(group * kStrips, task.strips - kStrips);
  const Memory &memory = args.memory;
  uint8_t *const shared = Config::shared_memory();
  uint8_t *records = shared + memory.records_at + 2 * warp * memory.stage_bytes;

  WeightFeed<Config, kStrips> weights(args, task.payload, strip, slice, lane);
  typename Accumulators::Codes next;
  weights.load_next(next, records, slice);
  Accumulators accumulators(args.product, task, strip, lane);
  InputFeed<kXRows> inputs(args, task, slice, lane);
  if constexpr (Config::kTableBytes != 0) {
    Config::load_tables(args.product.layout, warp * kWarpSize + lane, args.threads);
    __syncthreads();
  }
  const bool has_norm = args.product.norm.is_present();
  uint8_t *x = shared + memory.x_at + (has_norm ? slice : warp) * memory.x_tile_bytes;
  const int x_step = has_norm ? args.tiling.k_slices * memory.x_tile_bytes : 0;
  int tile = slice + args.tiling.k_slices;  // the next
  if constexpr (kXRows == 1) {
    if (!has_norm || group == 0) {
      clear_second_rows(x, x_step, has_norm ? args.product.layout.tiles - slice : 1,
                        args.tiling.k_slices, lane);
    }
  }
  wait_for_previous_kernel();
  allow_next_kernel();
  if (has_norm) {
    const ResidentX<Config> resident(args, task, warp, lane);
    resident.fetch();
    wait_for_all_copies();
    // This keeps DRAM busy through the norm. Sooner, it would hold x up.
    if (tile < args.product.layout.tiles) {
      weights.prefetch_next();
    }
    resident.normalize();
  } else {
    inputs.copy_next(x);
  }

  int to_other_stage = memory.stage_bytes;
#pragma unroll 1
  for (;; tile += args.tiling.k_slices) {
    typename Accumulators::Codes codes;
    memcpy(codes, next, sizeof codes);
    const bool is_last = tile >= args.product.layout.tiles;
    wait_for_all_copies();
    __syncwarp();
    if (!is_last) {
      weights.load_next(next, records + to_other_stage, tile);
    }
    accumulators.add_tile(codes, {x, records, tile - args.tiling.k_slices});
    if (is_last) {
      break;
    }
    records += to_other_stage;
    to_other_stage = -to_other_stage;
    x += x_step;
    // It arrives before the weights do, so x needs no second stage, and L1 keeps that room.
    if (x_step == 0) {
      __syncwarp();
      inputs.copy_next(x);
    }
  }

#pragma unroll
  for (int i = 0; i < kStrips * Config::kPatches; ++i) {
    slices_of<Config>(args, place, i)[slice * kWarpSize] = without_terms<typename Config::Half>(
        args.product.epilogue, accumulators.patch(i / Config::kPatches, i % Config::kPatches),
        lane);
  }
}

template <typename Config>
__device__ __forceinline__ void choose_accumulators_and_sum(const Args &args, const Task &task,
                                                            const Place &place) {
  constexpr int kStrips = warp_strips(Config::kXRows, Config::kBits);
  if constexpr (Config::kXRows == kPatchXRows && Config::kMode == ScaleMode::kGeneral &&
                Config::Format::kTraits.is_scalar()) {
    if (args.tiling.one_row) {
      return sum_slice<Config, OneRowAccumulators<Config, kStrips>, 1>(args, task, place);
    }
  }
  sum_slice<Config, mma::ExactAccumulators<Config, kStrips>, Config::kXRows>(args, task, place);
}

// Adds up one patch of the k-slices, in their order, and writes it. The barrier comes as late as it
// can, so that only the sum waits for the slowest warp.
template <typename Config>
__device__ __forceinline__ void finish_patch(const Args &args, const float4 *slices, int strip,
                                             int patch, int lane, bool at_barrier) {
  LaneOutput<typename Config::Half> output(args.product.epilogue, args.scheduler.own_task(), strip,
                                           patch * kPatchXRows, lane);
  output.template write_summed<1>([&](float4(&totals)[1]) {
    constexpr int kInFlight = 8;
    int left = args.tiling.k_slices;
    if (at_barrier) {
      sync_threads(args.threads);
    }
#pragma unroll 1
    do {
      float4 sums[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sums[i] = load_shared_or_zero(i < left, slices + i * kWarpSize);
      }
#pragma unroll
      for (const float4 &sum : sums) {
        totals[0] = plus(totals[0], sum);
      }
      slices += kInFlight * kWarpSize;
      left -= kInFlight;
    } while (left > 0);
  });
}

template <typename Config>
__global__ void __maxnreg__(max_registers(Config::kXRows, Config::kBits, Config::kMode,
                                          Config::kTableBytes != 0))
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
  const Place place{lane, slice, group, warp};
  choose_accumulators_and_sum<Config>(args, task, place);
  if (slice >= kWarpPatches) {
    arrive_threads(args.threads);
    return;
  }
  int item = slice;
#pragma unroll 1
  do {
    finish_patch<Config>(args, slices_of<Config>(args, place, item),
                         group * kStrips + item / Config::kPatches, item % Config::kPatches, lane,
                         item == slice);
    item += args.tiling.k_slices;
  } while (kWarpPatches > 1 && item < kWarpPatches);
}

}  // namespace qk::cuda::gemv
