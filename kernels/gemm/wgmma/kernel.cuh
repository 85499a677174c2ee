// The product on Hopper's wgmma, for more rows of x than mma.sync can keep up with.
//
//   W: global -TMA-> ring of slabs -> registers -decode, scale-> operand A (64 rows of W)
//   x: global -TMA-> ring of panels -----------------------------> operand B (up to 256 rows)
//   y: accumulators -> added across the cluster, if it splits k -> rounded -> global
//
// Two producer threads keep the rings full. The rings are separate because W comes from DRAM and
// needs depth, while x is larger but comes from L2; and because W may be read before the kernel
// ahead has finished. Each consumer warpgroup takes one band of W, decoding the next steps while
// the tensor cores work on the last. A CTA goes on from task to task, so one task's output is
// written while the next one's operands arrive.
//
// Where n cannot fill the card, k-slices of warpgroups and a cluster of CTAs split k. Where m is
// large the card's power limits it, and a pair of CTAs saves some by sharing each fetch of x.
#pragma once

#include "kernels/gemm/config.cuh"
#include "kernels/gemm/wgmma/consumer.cuh"
#include "kernels/gemm/wgmma/launch.h"
#include "kernels/gemm/wgmma/producers.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
__global__ void __maxnreg__(budget_for(Config::kXRows).registers)
    multiply(const __grid_constant__ Args args) {
  constexpr int kConsumerRegisters = budget_for(Config::kXRows).consumer_registers;
  const int warp = static_cast<int>(uniform(threadIdx.x / kWarpSize));
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  args.head_start.prefetch(warp, lane);
  const uint32_t shared = shared_address(Config::shared_memory());
  const Ring x(shared, args.memory.x);
  const Ring weights(shared, args.memory.weights);
  const int consumer_warps = args.slice_warps << args.slice_shift;
  if (warp == consumer_warps) {
    weights.init(lane, args.slice_warps * kWarpSize);
  } else if (warp == consumer_warps + 1) {
    if (lane == 0) {
      prefetch_tensor_map(&args.x_map);
    }
    x.init(lane, args.slice_warps * (is_paired<Config>(args) ? 2 : kWarpSize));
  }
  Config::load_tables(static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x));
  if (is_paired<Config>(args)) {
    cluster_sync();
  } else if (warp < consumer_warps) {
    sync_threads(static_cast<int>(blockDim.x));
  } else {
    __syncwarp();  // a producer needs only its own ring, and so does not wait
    arrive_threads(static_cast<int>(blockDim.x));
  }

  if (warp >= consumer_warps) {
    if constexpr (kConsumerRegisters != 0) {
      shrink_registers<32>();
    }
    if (warp == consumer_warps && lane == 0) {
      produce_weights<Config>(args, weights);
    } else if (warp == consumer_warps + 1 && lane == 0) {
      produce_x<Config>(args, x);
    }
  } else {
    if constexpr (kConsumerRegisters != 0) {
      grow_registers<kConsumerRegisters>();
    }
    if (!args.product.early_reads) {
      wait_for_previous_kernel();
    }
    if (args.tiling.splits_k() && args.product.epilogue.addend.data != nullptr) {
      prefetch_addend(args.product.epilogue, args.scheduler.task(blockIdx.x), warp, consumer_warps,
                      lane);
    }
    with_span_length<Config>(args.product.layout, [&](auto every_step) {
      Consumer<Config, decltype(every_step)::value>(args, shared, warp).run();
    });
    if (is_paired<Config>(args)) {
      cluster_rendezvous();  // the other CTA may still be arriving at this one's barriers
    }
  }
}

}  // namespace qk::cuda::wgmma
