// The product on mma.sync, for every card, where x has too many rows for each warp to fetch its
// own.
//
//   W: global -cp.async-> ring in shared memory -> registers -decode-> operand A (16 rows of W)
//   x: global -cp.async-> ring in shared memory -ldmatrix-----------> operand B (8 rows of x)
//   y: accumulators -> added across k-slices and the cluster -> rounded -> global
//
// A tile of x at m = 32 is eight times the size of a 4-bit tile of W, so it has to serve many
// strips or L2 becomes the limit. That leaves few CTAs along n, and k is split to fill the card:
//
//                 tile 0     tile 1     tile 2     tile 3     tile 4 ...
//   strips 0, 1   warp 0     warp 0     warp 0     warp 0     (as tile 0, in the next round)
//   strips 2, 3   warp 1     warp 1     warp 1     warp 1
//                 k-slice 0  k-slice 1  k-slice 0  k-slice 1
//                 \ CTA 0 of a cluster /\------ CTA 1 ------/
#pragma once

#include "kernels/gemm/config.cuh"
#include "kernels/gemm/mma/exact_accumulators.cuh"
#include "kernels/gemm/mma/feeds.cuh"
#include "kernels/gemm/mma/integer_accumulators.cuh"
#include "kernels/gemm/mma/scaled_accumulators.cuh"
#include "kernels/gemm/split_k.cuh"

namespace qk::cuda::mma {

template <typename Config>
using Accumulators = std::conditional_t<
    Config::kByteX, IntegerAccumulators<Config>,
    std::conditional_t<scales_weights(Config::kXRows), ScaledAccumulators<Config>,
                       ExactAccumulators<Config, kWarpStrips>>>;

template <typename Config>
__global__ void __maxnreg__(max_registers(Config::kXRows))
    multiply(const __grid_constant__ Args args) {
  args.head_start.prefetch(threadIdx.z * blockDim.y + threadIdx.y, static_cast<int>(threadIdx.x));
  uint8_t *ring = Config::shared_memory();
  if (!args.product.early_reads) {
    wait_for_previous_kernel();
  }
  const Place place(args, Config::kBits, Config::kXRowBytes);
  if (place.task.is_empty()) {
    wait_for_previous_kernel();  // the next kernel waits for this one alone
    return;
  }
  const Tiling &tiling = args.tiling;
  const int stage_bytes = args.memory.stage_bytes;
  const auto tile_of = [&](int round) { return place.first_tile + round * tiling.k_ways(); };
  // The last round may have no tile left for this k-slice.
  const int tiles = args.rounds - (tile_of(args.rounds - 1) < args.product.layout.tiles ? 0 : 1);
  WeightFeed<Config> weights(args, place);
  InputFeed<Config> inputs(args, place);

  // The first weights travel while the kernel ahead is still finishing.
#pragma unroll 1
  for (int round = 0; round < min(kStages - 1, tiles); ++round) {
    weights.copy_next(ring + round * stage_bytes, tile_of(round));
  }
  Accumulators<Config> accumulators(args.product, place.task, place.first_strip, place.lane);
  const int warp = place.slice * tiling.slice_warps + place.warp;
  if constexpr (Config::kTableBytes != 0) {
    Config::load_tables(args.product.layout, warp * kWarpSize + place.lane,
                        tiling.warps() * kWarpSize);
    __syncthreads();
  }
  wait_for_previous_kernel();
#pragma unroll 1
  for (int round = 0; round < kStages - 1; ++round) {
    if (round < tiles) {
      inputs.copy_next(ring + round * stage_bytes);
    }
    commit_copies();
  }
  allow_next_kernel();
  prefetch_addend(args.product.epilogue, place.task, warp, tiling.warps(), place.lane);

  int full_at = 0;
  int free_at = (kStages - 1) * stage_bytes;
  for (int round = 0; round < args.rounds; ++round) {
    wait_for_copies<kStages - 2>();
    // Shows this round's copies to the whole k-slice, and frees the stage of the round before.
    if (tiling.slice_warps == 1) {
      __syncwarp();
    } else {
      __syncthreads();
    }
    if (round + kStages - 1 < tiles) {
      weights.copy_next(ring + free_at, tile_of(round + kStages - 1));
      inputs.copy_next(ring + free_at);
    }
    commit_copies();
    if (round < tiles) {
      LaneCodes<Config::kBits> codes[kWarpStrips];
      place.load_codes(codes, ring + full_at);
      accumulators.add_tile(codes, place.operands(ring + full_at, Config::kBits, tile_of(round)));
    }
    free_at = full_at;
    full_at = full_at + stage_bytes == args.memory.ring_bytes ? 0 : full_at + stage_bytes;
  }

  __syncthreads();
  const SplitK<Config> split{reinterpret_cast<float4 *>(ring), tiling.task_strips(),
                             args.slice_shift, tiling.warps()};
#pragma unroll
  for (int i = 0; i < kWarpStrips * Config::kPatches; ++i) {
    const int strip = i / Config::kPatches;
    const int patch = i % Config::kPatches;
    split.patch(place.slice, place.warp * kWarpStrips + strip, patch)[place.lane] =
        without_terms<typename Config::Half>(args.product.epilogue,
                                             accumulators.patch(strip, patch), place.lane);
  }
  split.finish(args.product.epilogue, place.task, warp, place.lane);
}

}  // namespace qk::cuda::mma
