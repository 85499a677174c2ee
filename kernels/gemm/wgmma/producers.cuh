// The two threads that keep the rings full.
#pragma once

#include "kernels/gemm/wgmma/place.cuh"
#include "kernels/gemm/wgmma/ring.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda::wgmma {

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
    const int bands = task.strips / kBandStrips;
    // Consumers begin a task by loading these themselves, and a short one cannot wait for DRAM.
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      prefetch_bulk(task.payload + layout.channel_record_at(task.first_strip),
                    task.strips * layout.record_bytes);
    } else {
      prefetch_bulk(task.payload + layout.gain_at(task.first_strip * kStripRows),
                    task.strips * kStripRows * int{sizeof(float)});
    }
    const uint8_t *slab =
        task.payload + layout.slab_at(task.first_strip / kBandStrips, tiles.begin);
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; ++tile, slab += layout.slab_bytes) {
      ring.start_filling(bands * layout.shared_slab_bytes);
#pragma unroll 1
      for (int band = 0; band < bands; ++band) {
        const uint32_t to = ring.stage() + band * layout.shared_slab_bytes;
        copy_bulk(to, slab + layout.slab_at(band, 0), layout.slab_bytes, ring.full(), policy);
        if (Config::kMode != ScaleMode::kChannel && layout.per_channel) {
          const int64_t first_strip = task.first_strip + band * kBandStrips;
          copy_bulk(to + layout.slab_bytes, task.payload + layout.channel_record_at(first_strip),
                    kBandStrips * layout.record_bytes, ring.full(), l2_policy(false));
        }
      }
      ring.advance();
    }
  }
}

template <typename Config>
__device__ __forceinline__ void produce_x(const Args &args, Ring ring) {
  constexpr int kPanels = stage_panels(Config::kXRows);
  constexpr int kPanelBytes = Config::kXRows * kPanelRowBytes;
  const TileRange tiles(args.product.layout);
  const bool paired = is_paired<Config>(args);
  const int box_bytes = args.box_rows * kPanelRowBytes;
  wait_for_previous_kernel();
  allow_next_kernel();
#pragma unroll 1
  for (const Task task : args.scheduler) {
#pragma unroll 1
    for (int column = tiles.begin * kTileColumns; column < tiles.end * kTileColumns;) {
      ring.start_filling(kPanels * box_bytes * (paired ? 2 : 1));
      for (int panel = 0; panel < kPanels; ++panel, column += kPanelColumns) {
        const uint32_t to = ring.stage() + panel * kPanelBytes;
        if (paired) {
          const int half = blockIdx.x % 2;
          copy_box_to_pair(to + half * box_bytes, &args.x_map,
                           task.first_x_row + half * args.box_rows, column, ring.full());
        } else {
          copy_box(to, &args.x_map, task.first_x_row, column, ring.full());
        }
      }
      ring.advance();
    }
    // The addend follows, as a panel for each band. It is there before the accumulators are, where
    // loads by the consumers took 4 microseconds a task.
#pragma unroll 1
    for (int band = 0; band < args.addend_panels; ++band) {
      ring.start_filling(args.addend_rows * kPanelRowBytes);
      copy_box(ring.stage(), &args.addend_map, task.first_y_row,
               task.first_strip * kStripRows + band * kBandRows, ring.full());
      ring.advance();
    }
  }
}

}  // namespace qk::cuda::wgmma
