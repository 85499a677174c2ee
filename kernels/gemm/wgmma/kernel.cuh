// The product on Hopper's wgmma, for more rows of x than mma.sync can keep up with.
//
//   W: global -TMA-> ring of slabs -> registers -decode, scale-> operand A (64 rows of W)
//   x: global -TMA-> ring of panels -----------------------------> operand B (up to 256 rows)
//   y: accumulators -> added across the cluster, if it splits k -> rounded -> global
//
// That is half_mainloop.cuh. Byte x has three mainloops of its own, which scale the accumulators.
//
// Producer warps keep the rings full. The rings are separate because W comes from DRAM and
// needs depth, while x is larger but comes from L2; and because W may be read before the kernel
// ahead has finished. Each consumer warpgroup takes its share of a task, decoding the next steps
// while the tensor cores work on the last. A CTA goes on from task to task, so one task's output is
// written while the next one's operands arrive.
//
// Where n cannot fill the card, k-slices of warpgroups and a cluster of CTAs split k. Where m is
// large the card's power limits it, and a pair of CTAs saves some by sharing each fetch of x.
#pragma once

#include "kernels/gemm/config.cuh"
#include "kernels/gemm/wgmma/channel_mainloop.cuh"
#include "kernels/gemm/wgmma/consumer.cuh"
#include "kernels/gemm/wgmma/group_mainloop.cuh"
#include "kernels/gemm/wgmma/half_mainloop.cuh"
#include "kernels/gemm/wgmma/launch.h"
#include "kernels/gemm/wgmma/producers.cuh"
#include "kernels/gemm/wgmma/tile_mainloop.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
__global__ void __maxnreg__(budget_for(Config::kXRows, Config::kByteX, Config::kMode).registers)
    multiply(const __grid_constant__ Args args) {
  constexpr Budget kBudget = budget_for(Config::kXRows, Config::kByteX, Config::kMode);
  const int warp = static_cast<int>(uniform(threadIdx.x / kWarpSize));
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  args.head_start.prefetch(warp, lane);
  const uint32_t shared = shared_address(Config::shared_memory());
  const Ring x(shared, args.memory.x);
  const Ring weights(shared, args.memory.weights);
  const int consumer_warps = args.slice_warps << args.slice_shift;
  const int x_producer = warp - consumer_warps - 1;
  if (warp == consumer_warps) {
    weights.init(lane, args.slice_warps * kWarpSize);
  } else if (x_producer == 0) {
    if (lane == 0 && !args.tiling.gathers) {
      prefetch_tensor_map(&args.x_map);
    }
    x.init(lane, args.slice_warps * (kWarpSize + int{is_paired<Config>(args)}));
  }
  Config::load_tables(args.product.layout, static_cast<int>(threadIdx.x),
                      static_cast<int>(blockDim.x));
  if (is_paired<Config>(args)) {
    cluster_sync();
  } else if (warp < consumer_warps || x_producer > 0) {
    sync_threads(static_cast<int>(blockDim.x));
  } else {
    __syncwarp();  // this producer has set up its own ring, and so does not wait
    arrive_threads(static_cast<int>(blockDim.x));
  }

  if (warp >= consumer_warps) {
    if constexpr (kBudget.consumer_registers != 0) {
      shrink_registers<kBudget.producer_registers>();
    }
    if (warp == consumer_warps) {
      produce_weights<Config>(args, weights);
    } else if (x_producer < args.tiling.x_producers()) {
      produce_x<Config>(args, x, x_producer, lane);
    }
  } else {
    if constexpr (kBudget.consumer_registers != 0) {
      grow_registers<kBudget.consumer_registers>();
    }
    if (!args.product.early_reads) {
      wait_for_previous_kernel();
    }
    if (args.tiling.splits_k() && args.product.epilogue.addend.data != nullptr) {
      prefetch_addend(args.product.epilogue, args.scheduler.task(blockIdx.x), warp, consumer_warps,
                      lane);
    }
    if constexpr (Config::kXHasGroups) {
      Consumer<Config, GroupMainloop<Config>>(args, shared, warp).run();
    } else if constexpr (Config::kByteX && Config::kMode == ScaleMode::kChannel) {
      Consumer<Config, ChannelMainloop<Config>>(args, shared, warp).run();
    } else if constexpr (Config::kByteX) {
      Consumer<Config, TileMainloop<Config>>(args, shared, warp).run();
    } else {
      with_span_length<Config>(args.product.layout, [&](auto every_step) {
        Consumer<Config, HalfMainloop<Config, decltype(every_step)::value>>(args, shared, warp)
            .run();
      });
    }
    if (is_paired<Config>(args)) {
      cluster_rendezvous();  // the other CTA may still be arriving at this one's barriers
    }
  }
}

}  // namespace qk::cuda::wgmma
