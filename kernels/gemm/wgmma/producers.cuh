// The warps that keep the rings full. Each stays whole, and elects a lane to start its copies:
// that lets the compiler work in uniform registers, which TMA's instructions read.
#pragma once

#include "kernels/formats/record.cuh"
#include "kernels/gemm/wgmma/place.cuh"
#include "kernels/gemm/wgmma/ring.cuh"
#include "kernels/gemm/wgmma/x_rows.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda::wgmma {

// By one thread. Consumers begin a task by loading these themselves, and a short one cannot wait
// for DRAM.
template <typename Config>
__device__ __forceinline__ void prefetch_row_values(const TileLayout &layout, const Task &task) {
  if constexpr (Config::kMode == ScaleMode::kChannel) {
    prefetch_bulk(task.payload + layout.shared_record_at(task.first_strip),
                  task.strips * layout.record_bytes);
  } else if constexpr (!Config::kByteX) {
    prefetch_bulk(task.payload + layout.gain_at(task.first_strip * kStripRows),
                  task.strips * kStripRows * int{sizeof(float)});
  }
}

// By one thread. Fills a stage of weights, given its first band's slab.
template <typename Config>
__device__ __forceinline__ void copy_slabs(const TileLayout &layout, const Ring &ring,
                                           const Task &task, int tile, const uint8_t *slab,
                                           uint64_t policy) {
  const int bands = task.strips / kBandStrips;
  ring.full().arrive_expecting(bands * layout.ring_slab_bytes);
#pragma unroll 1
  for (int band = 0; band < bands; ++band) {
    const uint32_t to = ring.stage() + band * layout.ring_slab_bytes;
    copy_bulk(to, slab + layout.slab_at(band, 0), layout.slab_bytes, ring.full(), policy);
    if (Config::kMode != ScaleMode::kChannel && layout.shares_records) {
      const int64_t records_at = layout.shared_record_at(task.first_strip + band * kBandStrips) +
                                 shared_record_step<Config>(layout, tile);
      copy_bulk(to + layout.slab_bytes, task.payload + records_at,
                kBandStrips * layout.record_bytes, ring.full(), l2_policy(false));
    }
  }
}

// The same for weights in blocks, as block_scales_at() describes.
template <typename Config>
  requires Config::kXHasGroups
__device__ __forceinline__ void copy_slabs(const TileLayout &layout, const Ring &ring,
                                           const Task &task, int /*tile*/, const uint8_t *slab,
                                           uint64_t policy) {
  constexpr int kCodesBytes = kBandStrips * Config::kTileBytes;
  const int bands = task.strips / kBandStrips;
  ring.full().arrive_expecting(bands * (kCodesBytes + kLaneBytes));
#pragma unroll
  for (int band = 0; band < kSwappedBands; ++band) {
    if (band == 0 || band < bands) {
      const uint8_t *from = slab + layout.slab_at(band, 0);
      copy_bulk(ring.stage() + band * kCodesBytes, from, kCodesBytes, ring.full(), policy);
      copy_bulk(ring.stage() + block_scales_at(band), from + kCodesBytes, kLaneBytes, ring.full(),
                policy);
    }
  }
}

// By a warp.
template <typename Config>
__device__ __forceinline__ void produce_weights(const Args &args, Ring ring) {
  const TileLayout &layout = args.product.layout;
  const TileRange tiles(layout);
  if (!args.product.early_reads) {
    wait_for_previous_kernel();
  }
#pragma unroll 1
  for (const Task task : args.scheduler) {
    const uint64_t policy = l2_policy(!task.shares_weights);
    if (is_elected()) {
      prefetch_row_values<Config>(layout, task);
    }
    const uint8_t *slab =
        task.payload + layout.slab_at(task.first_strip / kBandStrips, tiles.begin);
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, slab += layout.slab_bytes) {
      ring.wait_until_empty();
      if (is_elected()) {
        copy_slabs<Config>(layout, ring, task, tile, slab, policy);
      }
      ring.advance();
    }
  }
}

// By each of the tiling's x_producers() warps, which take the stages in turn.
template <typename Config>
__device__ __forceinline__ void produce_x(const Args &args, Ring ring, int turn, int lane) {
  constexpr int kTileStages = tile_stages(Config::kXRows, Config::kByteX);
  const TileRange tiles(args.product.layout);
  wait_for_previous_kernel();
  allow_next_kernel();
#pragma unroll 1
  for (const Task task : args.scheduler) {
    const XRows<Config> rows(args, task, lane);
#pragma unroll 1
    for (int stage = tiles.begin * kTileStages; stage < tiles.end * kTileStages; ++stage) {
      if (turn == 0) {
        ring.wait_until_empty();
        if (Config::kByteX && (Config::kXHasGroups || stage + 1 == tiles.end)) {
          rows.copy_scales(ring, Config::kXHasGroups ? stage : 0);
        }
        rows.copy_panels(ring, stage);
        turn = args.tiling.x_producers();
      }
      --turn;
      ring.advance();
    }
    // The addend follows, as a panel for each band. It is there before the accumulators are, where
    // loads by the consumers would take 4 microseconds a task.
#pragma unroll 1
    for (int band = 0; band < args.addend_panels; ++band) {
      ring.wait_until_empty();
      if (is_elected()) {
        ring.full().arrive_expecting(args.addend_rows * kPanelRowBytes);
        copy_box(ring.stage(), &args.addend_map, task.first_y_row,
                 task.first_strip * kStripRows + band * kBandRows, ring.full());
      }
      ring.advance();
    }
  }
}

}  // namespace qk::cuda::wgmma
