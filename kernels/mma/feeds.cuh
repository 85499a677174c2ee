// The copies that fill a stage of the ring, one round after another.
#pragma once

#include "kernels/mma/place.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::mma {

// A warp's tiles of W, with their records.
template <typename Config>
class WeightFeed {
  static constexpr int kCodesBytes = kWarpStrips * Config::kTileBytes;

 public:
  __device__ WeightFeed(const Args &args, const Place &place)
      : args_(args), to_(place.codes_at + place.lane * kLaneBytes) {
    const TileLayout &layout = args.product.layout;
    const uint8_t *lane_payload = args.product.payload + place.lane * kLaneBytes;
    codes_ = lane_payload + layout.codes_at(place.first_strip, place.first_tile);
    records_ = lane_payload + layout.record_at(place.first_strip, place.first_tile);
    records_left_ = kWarpStrips * layout.record_bytes - place.lane * kLaneBytes;
  }

  __device__ void copy_next(uint8_t *stage) {
    uint8_t *to = stage + to_;
#pragma unroll
    for (int at = 0; at < kCodesBytes; at += kChunkBytes) {
      copy16_async(to + at, codes_ + at);
    }
#pragma unroll
    for (int at = 0; at < kWarpStrips * max_record_bytes(Config::kMode); at += kChunkBytes) {
      if (at < records_left_) {
        copy16_async(to + kCodesBytes + at, records_ + at);
      }
    }
    codes_ += args_.round_bytes;
    records_ += args_.round_bytes;
  }

 private:
  const Args &args_;
  int to_;
  int records_left_;
  const uint8_t *codes_;
  const uint8_t *records_;
};

// A team's tiles of x. Half a warp takes a row.
class InputFeed {
 public:
  __device__ InputFeed(const Args &args, const Place &place)
      : place_(place),
        first_row_(2 * place.warp + place.lane / 16),
        row_step_(2 * args.tiling.team_warps),
        piece_at_(place.lane % 16 * kLaneBytes),
        round_bytes_(args.tiling.k_slices() * Memory::kXRowBytes) {
    const Matrix &x = args.product.x;
    const int byte = place.first_tile * Memory::kXRowBytes + piece_at_;
    bytes_left_ = static_cast<int>(x.columns) * 2 - byte;
    from_ = static_cast<const uint8_t *>(x.data) +
            (place.first_x_row + first_row_) * x.row_stride * 2 + byte;
    from_step_ = row_step_ * x.row_stride * 2;
  }

  __device__ void copy_next(uint8_t *stage) {
    // Columns past the edge become zeros, which cancel whatever the padded codes decode to.
    const int bytes = min(max(bytes_left_, 0), kLaneBytes);
    const uint8_t *from = from_;
#pragma unroll 1
    for (int row = first_row_; row < place_.x_rows; row += row_step_, from += from_step_) {
      const int at = row * Memory::kXRowBytes + (piece_at_ ^ row % 8U * kLaneBytes);
      copy16_async_padded(stage + place_.x_at + at, from, bytes);
    }
    from_ += round_bytes_;
    bytes_left_ -= round_bytes_;
  }

 private:
  const Place &place_;
  int first_row_;
  int row_step_;
  int piece_at_;
  int round_bytes_;
  int bytes_left_;
  const uint8_t *from_;
  int64_t from_step_;
};

}  // namespace qk::cuda::mma
