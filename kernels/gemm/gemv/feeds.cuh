// The loads of a warp's next tile.
#pragma once

#include "kernels/formats/record.cuh"
#include "kernels/formats/storage.cuh"
#include "kernels/gemm/gemv/launch.h"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/streaming.cuh"

namespace qk::cuda::gemv {

// Codes go to registers. Records, whose size and form are known only at run time, go to the stage.
template <typename Config, int kStrips>
class WeightFeed {
  static constexpr bool kRecordsInSlabs =
      Config::kMode == ScaleMode::kTile && Config::Format::kTraits.scale_modes.channel;

 public:
  __device__ WeightFeed(const Args &args, const uint8_t *payload, uint32_t strip, uint32_t tile,
                        uint32_t lane)
      : args_(args), lane_at_(lane * kLaneBytes) {
    const TileLayout &layout = args.product.layout;
    const uint32_t within = strip % kBandStrips;
    const uint32_t slab_at = tile * layout.slab_bytes;
    const uint8_t *band = payload + strip / kBandStrips * args.band_bytes;
    codes_ = band + (slab_at + within * Config::kTileBytes +
                     lane_at(Config::kBits, static_cast<int>(lane)));
    records_ = !kRecordsInSlabs && layout.shares_records
                   ? payload + layout.shared_record_at(strip) + lane_at_
                   : band + (slab_at + kBandStrips * Config::kTileBytes +
                             within * layout.record_bytes + lane_at_);
  }

  __device__ void load_next(LaneCodes<Config::kBits> (&codes)[kStrips], uint8_t *stage,
                            uint32_t tile) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      // At three bits, a lane's loads share their sectors, and so need L1.
      codes[strip].load(codes_ + strip * Config::kTileBytes, [](const auto *piece) {
        return Config::kBits == 3 ? *piece : load_once(piece);
      });
    }
    codes_ += args_.round_bytes;
    if constexpr (Config::kMode != ScaleMode::kChannel) {
      const uint32_t bytes = kStrips * args_.product.layout.record_bytes;
      const uint8_t *records = records_ + shared_record_step<Config>(args_.product.layout, tile);
      if (lane_at_ < bytes) {
        copy16_async(stage + lane_at_, records);
      }
      if (kStrips * max_record_bytes(Config::kMode) > kWarpBytes && bytes > kWarpBytes) {
        copy_async(stage + kWarpBytes, records - lane_at_ + kWarpBytes, bytes - kWarpBytes,
                   lane_at_ / kLaneBytes, kWarpSize);
      }
      records_ += kRecordsInSlabs ? args_.round_bytes : args_.round_record_bytes;
    }
  }

  // Starts to bring the codes that load_next() will take into L2.
  __device__ void prefetch_next() const {
    if (lane_at_ == 0) {
      prefetch_bulk(codes_, kStrips * Config::kTileBytes);
    }
  }

 private:
  const Args &args_;
  uint32_t lane_at_;
  const uint8_t *codes_;
  const uint8_t *records_;
};

// A lane copies the same run of every other row. They come through L1, since the SM's other warps
// want the same columns.
template <int kRows>
class InputFeed {
 public:
  __device__ InputFeed(const Args &args, const Task &task, uint32_t tile, uint32_t lane)
      : args_(args), rows_(task.x_rows) {
    const uint32_t row = lane / 16;
    const uint32_t run = lane % 16;
    const Matrix &x = args.product.x;
    const uint32_t column = tile * kTileColumns + run * kRun;
    to_ = kept(mma::x_piece_at(row, run));
    own_rows_ = task.x_rows - static_cast<int>(row);
    columns_left_ = static_cast<int>(x.columns - column);
    from_ =
        static_cast<const uint16_t *>(x.data) + column + (task.first_x_row + row) * x.row_stride;
  }

  // Columns past the edge become zeros, which cancel whatever the padded codes decode to.
  __device__ void copy_next(uint8_t *tile) {
    const bool in_bounds = columns_left_ > 0;
    if (own_rows_ > 0) {
      copy16_cached_or_zero(tile + to_, from_, in_bounds);
    }
    if (kRows > kPatchXRows || rows_ > 2) {
      const uint16_t *from = from_;
#pragma unroll
      for (int i = 1; i < kRows / 2; ++i) {
        from += 2 * args_.product.x.row_stride;
        if (2 * i < own_rows_) {
          copy16_cached_or_zero(tile + (to_ ^ i % 4 * kLaneBytes) + 2 * i * kTileRowBytes, from,
                                in_bounds);
        }
      }
    }
    from_ += args_.round_columns;
    columns_left_ -= static_cast<int>(args_.round_columns);
  }

 private:
  const Args &args_;
  int rows_;
  int own_rows_;
  uint32_t to_;
  int columns_left_;
  const uint16_t *from_;
};

}  // namespace qk::cuda::gemv
