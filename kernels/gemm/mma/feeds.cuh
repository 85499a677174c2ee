// The copies that fill a stage of the ring, one round after another.
#pragma once

#include "kernels/formats/record.cuh"
#include "kernels/gemm/mma/place.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::mma {

// A warp's tiles of W, with their records.
template <typename Config>
class WeightFeed {
  static constexpr int kCodesBytes = kWarpStrips * Config::kTileBytes;

 public:
  __device__ WeightFeed(const Args &args, const Place &place) : args_(args) {
    // Where it can, a lane copies the codes that it will read, which saves a register.
    constexpr bool kCopiesOwn = lane_stride(Config::kBits) == kLaneBytes;
    const int byte = kCopiesOwn ? lane_at(Config::kBits, place.lane) : place.lane * kLaneBytes;
    to_ = kCopiesOwn ? place.lane_codes_at : kept(place.codes_at + byte);
    const TileLayout &layout = args.product.layout;
    const uint8_t *lane_payload = place.task.payload + byte;
    codes_ = lane_payload + layout.codes_at(place.first_strip, place.first_tile);
    records_ = lane_payload + (layout.shares_records
                                   ? layout.shared_record_at(place.first_strip)
                                   : layout.record_at(place.first_strip, place.first_tile));
    records_left_ = static_cast<int>(kept(kWarpStrips * layout.record_bytes - byte));
  }

  __device__ void copy_next(uint8_t *stage, int tile) {
    uint8_t *to = stage + to_;
    const uint8_t *records = records_ + shared_record_step<Config>(args_.product.layout, tile);
#pragma unroll
    for (int at = 0; at < kCodesBytes; at += kWarpBytes) {
      copy16_async(to + at, codes_ + at);
    }
#pragma unroll
    for (int at = 0; at < kWarpStrips * max_record_bytes(Config::kMode); at += kWarpBytes) {
      if (at < records_left_) {
        copy16_async(to + kCodesBytes + at, records + at);
      }
    }
    codes_ += args_.round_bytes;
    records_ += args_.round_record_bytes;
  }

 private:
  const Args &args_;
  uint32_t to_;
  int records_left_;
  const uint8_t *codes_;
  const uint8_t *records_;
};

// A k-slice's tiles of x. A warp takes four rows at a time, and a lane the same piece of each
// panel.
template <typename Config>
class InputFeed {
  static constexpr int kRowBytes = Config::kXRowBytes;
  static constexpr int kElementBytes = kRowBytes / kTileColumns;

 public:
  __device__ InputFeed(const Args &args, const Place &place) : args_(args) {
    const Matrix &x = args.product.x;
    const int row = 4 * place.warp + place.lane / 8;
    const int piece = place.lane % 8;
    const int byte = place.first_tile * kRowBytes + piece * kLaneBytes;
    to_ = kept(place.x_at + x_piece_at(row, piece, kRowBytes));
    end_ = kept(place.x_at + place.task.x_rows * kRowBytes);
    bytes_left_ = static_cast<int>(x.columns) * kElementBytes - byte;
    from_ = static_cast<const uint8_t *>(x.data) +
            (place.task.first_x_row + row) * x.row_stride * kElementBytes + byte;
  }

  __device__ void copy_next(uint8_t *stage) {
    // Byte x is padded to whole tiles.
    if (Config::kByteX || bytes_left_ >= kPanelRowBytes + kLaneBytes) {
      for_each_piece(stage, [](uint8_t *to, const uint8_t *from, int) { copy16_async(to, from); });
    } else {
      // Columns past the edge become zeros, which cancel whatever the padded codes decode to.
      for_each_piece(stage, [this](uint8_t *to, const uint8_t *from, int at) {
        copy16_async_padded(to, from, min(max(bytes_left_ - at, 0), kLaneBytes));
      });
    }
    from_ += args_.round_x_bytes;
    bytes_left_ -= args_.round_x_bytes;
  }

 private:
  template <typename Copy>
  __device__ void for_each_piece(uint8_t *stage, Copy copy) const {
    const int slice_warps = args_.tiling.slice_warps;
    // A step of an odd number of times four rows changes the permutation of the pieces.
    const uint32_t flip = (slice_warps & 1) * 2 * kLaneBytes;
    const uint8_t *from = from_;
#pragma unroll 1
    for (uint32_t to = to_; to < end_; to = (to + 4 * slice_warps * kRowBytes) ^ flip) {
      copy(stage + to, from, 0);
      if constexpr (!Config::kByteX) {
        copy(stage + to + kPanelRowBytes, from + kPanelRowBytes, kPanelRowBytes);
      }
      from += args_.step_x_bytes;
    }
  }

  const Args &args_;
  uint32_t to_;
  uint32_t end_;
  int bytes_left_;
  const uint8_t *from_;
};

}  // namespace qk::cuda::mma
