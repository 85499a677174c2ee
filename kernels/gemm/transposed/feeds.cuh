// The copies that fill the ring, one band after another, in *rounds* from 0. Each tile has its
// own slab, and the CTA shares the panel of x. Columns past the edge of x become zeros. Rows past
// it hold anything, and spoil only their own sums.
//
// A round can be read after wait_for_own() and a barrier of the CTA, and then wait_for().
#pragma once

#include "kernels/gemm/transposed/launch.h"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/tma.cuh"

namespace qk::cuda::transposed {

inline constexpr int kGroupThreads = kQuarters * kWarpSize;

__device__ __forceinline__ int cta_thread() {
  return static_cast<int>((threadIdx.z * kQuarters + threadIdx.y) * kWarpSize + threadIdx.x);
}
__device__ __forceinline__ int cta_threads() {
  return static_cast<int>(blockDim.z) * kGroupThreads;
}

__device__ __forceinline__ int first_row_of_task(const Args &args) {
  return static_cast<int>(blockIdx.z) * args.task_rows;
}
__device__ __forceinline__ int rows_of_task(const Args &args) {
  return min(static_cast<int>(args.x.rows) - first_row_of_task(args), args.task_rows);
}

__device__ __forceinline__ uint32_t stage_at(const Args &args, int round) {
  return static_cast<unsigned>(round) % kStages * args.memory.stage_bytes;
}

// The warpgroup's tile, within the CTA and within W.
template <typename Config>
__device__ __forceinline__ uint32_t own_slab_at(const Args &args) {
  return args.memory.slabs_at +
         (uses_wgmma(Config::kXRows) ? 0 : threadIdx.z * args.memory.slab_bytes);
}
template <typename Config>
__device__ __forceinline__ int own_tile() {
  return static_cast<int>(uses_wgmma(Config::kXRows) ? blockIdx.x
                                                     : blockIdx.x * blockDim.z + threadIdx.z);
}

// The first of the warp's steps in that tile.
template <typename Config>
__device__ __forceinline__ int own_step() {
  return static_cast<int>(threadIdx.y % kQuarters * kQuarterSteps +
                          (uses_wgmma(Config::kXRows) ? threadIdx.z : 0));
}

// A warpgroup's next slab. One past the edge of W repeats the last tile, and never writes its sums.
struct SlabSource {
  const uint8_t *codes;
  const uint8_t *records;

  __device__ SlabSource(const Args &args, int own_tile, int band, int byte) {
    const TileLayout &layout = args.layout;
    const int tile = min(own_tile, layout.tiles - 1);
    codes = args.payload + layout.codes_at(int64_t{band} * kBandStrips, tile) + byte;
    records = args.payload + layout.record_at(int64_t{band} * kBandStrips, tile) + byte;
  }

  __device__ void advance(const Args &args) {
    codes += args.band_bytes;
    records += args.band_record_bytes;
  }
};

// By cp.async, for every card.
template <typename Config>
class ThreadFeed {
  static constexpr int kGroupBytes = kGroupThreads * kLaneBytes;  // that they copy at a time
  static constexpr int kCodesBytes = kBandStrips * Config::kTileBytes;
  static constexpr int kRowPieces = kPanelRowBytes / kLaneBytes;

 public:
  __device__ ThreadFeed(const Args &args, uint8_t *ring, int first_band)
      : args_(args), ring_(ring), slab_(args, own_tile<Config>(), first_band, own_byte()) {
    slab_to_ = kept(own_slab_at<Config>(args) + own_byte());
    records_left_ = static_cast<int>(kept(kBandStrips * args.layout.record_bytes - own_byte()));

    const int row = cta_thread() / kRowPieces;
    const int piece = cta_thread() % kRowPieces;
    const int column = first_band * kBandRows + piece * (kPanelColumns / kRowPieces);
    x_to_ = kept(row * kPanelRowBytes + (piece ^ row % 8) * kLaneBytes);
    rows_left_ = static_cast<int>(kept(rows_of_task(args) - row));
    columns_left_ = static_cast<int>(args.x.columns) - column;
    x_ = static_cast<const uint16_t *>(args.x.data) +
         args.x.index(first_row_of_task(args) + row, column);
  }

  __device__ void copy_weights(int round) {
    uint8_t *to = ring_ + stage_at(args_, round) + slab_to_;
#pragma unroll
    for (int at = 0; at < kCodesBytes; at += kGroupBytes) {
      if (at + kGroupBytes <= kCodesBytes || at + own_byte() < kCodesBytes) {
        copy16_async(to + at, slab_.codes + at);
      }
    }
#pragma unroll
    for (int at = 0; at < kBandStrips * max_record_bytes(Config::kMode); at += kGroupBytes) {
      if (at < records_left_) {
        copy16_async(to + kCodesBytes + at, slab_.records + at);
      }
    }
    slab_.advance(args_);
  }

  __device__ void copy_x(int round) {
    const int rows_at_once = cta_threads() / kRowPieces;
    uint8_t *to = ring_ + stage_at(args_, round) + x_to_;
    const uint16_t *from = x_;
#pragma unroll
    for (int i = 0; i < Config::kXRows * kPanelRowBytes / kGroupBytes; ++i) {
      if (i * rows_at_once < rows_left_) {
        copy16_async_padded(to + i * rows_at_once * kPanelRowBytes, from,
                            columns_left_ > 0 ? kLaneBytes : 0);
      }
      from += rows_at_once * args_.x.row_stride;
    }
    x_ += kBandRows;
    columns_left_ -= kBandRows;
  }

  static __device__ void end_round() { commit_copies(); }

  template <int kLaterRounds>
  static __device__ void wait_for_own() {
    wait_for_copies<kLaterRounds>();
  }

  static __device__ void wait_for(int /*round*/) {}

 private:
  static __device__ int own_byte() { return cta_thread() % kGroupThreads * kLaneBytes; }

  const Args &args_;
  uint8_t *ring_;
  SlabSource slab_;
  uint32_t slab_to_;
  int records_left_;
  uint32_t x_to_;
  int rows_left_;
  int columns_left_;
  const uint16_t *x_;
};

// By TMA, beside wgmma: there the schedulers have no slots to spare for every thread's copies. One
// thread copies x and another the slab, on different schedulers.
template <typename Config>
class TmaFeed {
  static constexpr int kCodesBytes = kBandStrips * Config::kTileBytes;

 public:
  __device__ TmaFeed(const Args &args, uint8_t *ring, int first_band)
      : args_(args),
        ring_(shared_address(ring)),
        slab_(args, own_tile<Config>(), first_band, 0),
        first_band_(first_band) {
    if (cta_thread() < kStages) {
      full(cta_thread()).init(2);
      fence_async_proxy();
    }
    if (copies_x()) {
      prefetch_tensor_map(&args.x_map);
    }
    __syncthreads();
  }

  __device__ void copy_weights(int round) {
    if (cta_thread() == kGroupThreads) {
      const uint32_t to = ring_ + stage_at(args_, round) + own_slab_at<Config>(args_);
      const int record_bytes = kBandStrips * args_.layout.record_bytes;
      const uint64_t policy = l2_policy(false);
      full(round).arrive_expecting(kCodesBytes + record_bytes);
      copy_bulk(to, slab_.codes, kCodesBytes, full(round), policy);
      copy_bulk(to + kCodesBytes, slab_.records, record_bytes, full(round), policy);
      slab_.advance(args_);
    }
  }

  __device__ void copy_x(int round) const {
    if (copies_x()) {
      full(round).arrive_expecting(args_.task_rows * kPanelRowBytes);
      copy_box(ring_ + stage_at(args_, round), &args_.x_map, first_row_of_task(args_),
               (first_band_ + round) * kBandRows, full(round));
    }
  }

  static __device__ void end_round() { __syncwarp(); }

  template <int kLaterRounds>
  static __device__ void wait_for_own() {}

  __device__ void wait_for(int round) const {
    full(round).wait(static_cast<unsigned>(round) / kStages % 2);
  }

 private:
  static __device__ bool copies_x() { return cta_thread() == (kQuarters - 1) * kWarpSize; }

  [[nodiscard]] __device__ Barrier full(int round) const {
    return {ring_ + args_.memory.barriers_at +
            static_cast<unsigned>(round) % kStages * Barrier::kBytes};
  }

  const Args &args_;
  uint32_t ring_;
  SlabSource slab_;
  int first_band_;
};

}  // namespace qk::cuda::transposed
