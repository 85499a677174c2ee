// The packed layout that every GPU kernel reads.
//
//   payload: slabs[band][tile], then a table
//   slab:    codes[4 strips], then records[4 strips]
//   table:   gains[row], the least of those, any row factors, then any records[strip]
//
// A *strip* is 16 rows of W, which a warp multiplies; a *band* is four strips, for a warpgroup. A
// *tile* is 128 stored columns of a strip, and a *slab* is the same of a band: one contiguous copy.
//
// A tile is 8 *steps* of 16 columns, each the A operand of one mma.m16n8k16 or one warp's share of
// a wgmma. Codes lie in the order in which those instructions want them, so lanes never trade
// values. Lane l holds 32 *pairs* of neighbouring columns, four for each step:
//
//   pair p:   row = 2 * (l / 4) + p % 2,   columns = 8 * (p / 2) + 2 * (l % 4) + {0, 1}
//
// The instructions give a lane rows r and r + 8. We put neighbouring rows of W there, so a lane's
// sums are neighbours in y and need no transposing.
//
// storage.cuh puts those into 2 * bits words. They lie in fours, so that a warp reads 512 bytes
// with one instruction. At three bits a lane's six words lie together.
//
// A *record* holds a tile's share of each plane of scales, as [entry][16 rows].
// Rows and columns beyond the edge are zero bits. Weights with one span a row have one
// record for each strip, in the table. A row's *gain* is the float32 power of two that brings its
// largest weight near the top of float16, for kernels that round scaled weights.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kBandStrips = 4;
inline constexpr int kBandRows = kBandStrips * kStripRows;
inline constexpr int kTileColumns = 128;
inline constexpr int kStepColumns = 16;
inline constexpr int kTileSteps = kTileColumns / kStepColumns;
inline constexpr int kQuarters = 4;  // of a tile's columns
inline constexpr int kQuarterSteps = kTileSteps / kQuarters;
inline constexpr int kLanePairs = 4 * kTileSteps;
inline constexpr int kRunThreads = 128;  // of a CTA that decodes a tile to float32
inline constexpr int kLaneBytes = 16;
inline constexpr int kWarpBytes = kLaneBytes * kWarpSize;
static_assert(kStepColumns == kMinSpan && kTileColumns == kMaxSpan);

QK_HOST_DEVICE constexpr int tile_bytes(int bits) { return kStripRows * kTileColumns * bits / 8; }

// From one lane's first word of a tile to the next lane's.
QK_HOST_DEVICE constexpr int lane_stride(int bits) { return bits == 3 ? 24 : kLaneBytes; }

// For a tile, with every plane that the mode allows in its widest type.
QK_HOST_DEVICE constexpr int max_record_bytes(ScaleMode mode) {
  if (mode == ScaleMode::kGeneral) {
    return kTileSteps * kStripRows * (4 + 4 + 1);
  }
  return mode == ScaleMode::kTile ? kStripRows * (4 + 1) : 0;
}

// How to get two neighbouring floats of a record from two words, without a branch on their type.
struct PairFormat {
  uint32_t bytes = 0;
  uint32_t second_word_at = 0;  // 16-bit pairs have one word, which is read twice
  // Unless they are float16, the first is the first word times this, and the second is masked.
  uint32_t first_multiplier = 0;
  uint32_t second_mask = 0;
  uint32_t is_float16 = 0;

  PairFormat() = default;
  explicit PairFormat(DType type)
      : bytes(2 * size_of(type)),
        second_word_at(type == DType::kFloat32 ? 4 : 0),
        first_multiplier(type == DType::kFloat32 ? 1 : 1U << 16),
        second_mask(type == DType::kFloat32 ? ~0U : ~0U << 16),
        is_float16(type == DType::kFloat16 ? 1 : 0) {}
};

// What a kernel needs for its first copy comes first: each line of its arguments is a cache miss.
struct TileLayout {
  int32_t bits = 0;
  int32_t bands = 0;
  int32_t tiles = 0;         // in a strip
  bool per_channel = false;  // one span a row
  ScaleMode mode = ScaleMode::kGeneral;

  // In bytes.
  int32_t record_bytes = 0;  // a multiple of 16
  int32_t slab_bytes = 0;
  int32_t shared_slab_bytes = 0;  // with the records that the mode reads, wherever they come from
  int64_t channel_records_at = 0;
  int64_t table_at = 0;
  int32_t plane_at[kRowFactors] = {};  // in a record
  int32_t table_bytes = 0;             // of the decoder, at the start of shared memory

  ScaleFormat scales;
  PairFormat scale_pairs;
  PairFormat offset_pairs;
  int32_t span_shift = 0;   // a span is 2^span_shift steps, or the whole row
  int32_t super_shift = 0;  // and a super-scale serves 2^super_shift spans
  float residual_scale = 0;

  TileLayout() = default;
  explicit TileLayout(const WeightFormat &format)
      : bits(format.bits()),
        bands(static_cast<int32_t>(ceil_div(format.n, kBandRows))),
        tiles(static_cast<int32_t>(ceil_div(format.stored_k, kTileColumns))),
        per_channel(format.scales.span_columns == 0),
        mode(mode_of(format)),
        table_bytes(format.traits().table_bytes),
        scales(format.scales),
        scale_pairs(scales.type),
        offset_pairs(scales.offset_type),
        span_shift(std::countr_zero(unsigned{kTileSteps} / tile_entries(kScales))),
        super_shift(std::countr_zero(
            static_cast<unsigned>(tile_entries(kScales) / tile_entries(kSuperScales)))),
        residual_scale(format.residual_scale()) {
    for (const Plane plane : kPlanes) {
      if (plane != kRowFactors) {
        plane_at[plane] = record_bytes;
        record_bytes += tile_entries(plane) * kStripRows * size_of(scales.type_of(plane));
      }
    }
    slab_bytes = kBandStrips * (tile_bytes(bits) + (per_channel ? 0 : record_bytes));
    shared_slab_bytes =
        kBandStrips * (tile_bytes(bits) + (mode == ScaleMode::kChannel ? 0 : record_bytes));
    table_at = slab_at(bands, 0);
    channel_records_at = row_factor_at(scales.has_row_factors ? int64_t{bands} * kBandRows : 0);
  }

  // Of one row in a record.
  [[nodiscard]] QK_HOST_DEVICE int tile_entries(Plane plane) const {
    return scales.columns_of(plane) == 0 ? 1 : kTileColumns / scales.columns_of(plane);
  }

  [[nodiscard]] QK_HOST_DEVICE int slab_codes_bytes() const {
    return kBandStrips * tile_bytes(bits);
  }

  [[nodiscard]] QK_HOST_DEVICE int64_t slab_at(int64_t band, int64_t tile) const {
    return (band * tiles + tile) * slab_bytes;
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t codes_at(int64_t strip, int64_t tile) const {
    return slab_at(strip / kBandStrips, tile) + strip % kBandStrips * tile_bytes(bits);
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t gain_at(int64_t row) const {
    return table_at + row * int{sizeof(float)};
  }
  // For the transposed product, whose sums mix the rows.
  [[nodiscard]] QK_HOST_DEVICE int64_t common_gain_at() const {
    return gain_at(int64_t{bands} * kBandRows);
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t row_factor_at(int64_t row) const {
    return common_gain_at() + kLaneBytes + row * int{sizeof(float)};
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t channel_record_at(int64_t strip) const {
    return channel_records_at + strip * record_bytes;
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t record_at(int64_t strip, int64_t tile) const {
    return per_channel ? channel_record_at(strip)
                       : slab_at(strip / kBandStrips, tile) + slab_codes_bytes() +
                             strip % kBandStrips * record_bytes;
  }
  [[nodiscard]] int64_t payload_bytes() const {
    return channel_record_at(per_channel ? int64_t{bands} * kBandStrips : 0);
  }

  // Where a row has one of its entries of a plane.
  [[nodiscard]] QK_HOST_DEVICE int64_t entry_at(Plane plane, int64_t row, int64_t entry) const {
    if (plane == kRowFactors) {
      return row_factor_at(row);
    }
    const int entries = tile_entries(plane);
    return record_at(row / kStripRows, entry / entries) + plane_at[plane] +
           (entry % entries * kStripRows + row % kStripRows) * size_of(scales.type_of(plane));
  }

 private:
  // The quickest of the format's modes that can read these scales.
  static ScaleMode mode_of(const WeightFormat &format) {
    const ScaleModes modes = format.traits().scale_modes;
    const int columns = format.scales.span_columns;
    if (!format.scales.has_offsets() && !format.scales.is_in_bytes()) {
      if (columns == 0 && modes.channel) {
        return ScaleMode::kChannel;
      }
      if (columns % kTileColumns == 0 && modes.tile) {
        return ScaleMode::kTile;
      }
    }
    return ScaleMode::kGeneral;
  }
};

}  // namespace qk::cuda
