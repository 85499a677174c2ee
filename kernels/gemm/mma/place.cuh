#pragma once

#include "kernels/gemm/mma/launch.h"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::mma {

// A thread's part in the work.
struct Place {
  int lane = static_cast<int>(threadIdx.x);
  int warp = static_cast<int>(threadIdx.y);  // in its k-slice
  int slice = static_cast<int>(threadIdx.z);
  Task task;
  int first_strip;
  int first_tile;
  // Byte offsets within a stage.
  int x_at;
  int codes_at;
  uint32_t lane_codes_at;

  // A warp past the edge of W repeats the last strips. Its accumulators are never written, and no
  // loop needs a case for it.
  __device__ Place(const Args &args, int lane_stride)
      : task(args.scheduler.own_task()),
        first_strip(task.first_strip + min(warp * kWarpStrips, task.strips - kWarpStrips)),
        first_tile(static_cast<int>(blockIdx.y) * args.tiling.k_slices + slice),
        x_at(slice * args.memory.slice_bytes),
        codes_at(x_at + args.memory.x_rows * Memory::kXRowBytes + warp * args.memory.warp_bytes),
        lane_codes_at(kept(codes_at + lane * lane_stride)) {}

  // The lane's first codes, and the record, of one of the warp's strips.
  [[nodiscard]] __device__ const uint8_t *codes(const uint8_t *stage, int strip,
                                                int tile_bytes) const {
    return stage + lane_codes_at + strip * tile_bytes;
  }
  [[nodiscard]] __device__ const uint8_t *record(const uint8_t *stage, int strip, int tile_bytes,
                                                 const TileLayout &layout) const {
    return stage + codes_at + kWarpStrips * tile_bytes + strip * layout.record_bytes;
  }

  // The offset of one of the first panel's pieces of x. Neighbouring rows swap its halves, so that
  // four pieces of each of two rows also fall in different banks.
  [[nodiscard]] __device__ uint32_t x_piece_at(uint32_t row, uint32_t piece) const {
    return x_at + row * Memory::kXRowBytes + (piece ^ (row % 2 * 4 + row % 8 / 2)) * kLaneBytes;
  }
  // From a piece of steps 0 and 1 to the same for an even step and the one after it.
  static __device__ const uint8_t *x_at_step(const uint8_t *stage, uint32_t row_at, int step) {
    const int byte = step * kStepColumns * 2;
    return stage + (row_at ^ byte % kPanelRowBytes) + byte / kPanelRowBytes * kPanelRowBytes;
  }
};

}  // namespace qk::cuda::mma
