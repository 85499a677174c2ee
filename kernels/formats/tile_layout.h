// The packed layout that every GPU kernel reads.
//
//   payload: slabs[band][tile], then a table
//   slab:    codes[4 strips], then records[4 strips]
//   table:   gains[row], the least of those, then records[strip] if they are not in the slabs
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
// Its codec turns those into 2 * bits words. Four words are a lane's 16 bytes of a 512-byte
// *chunk*, which a warp reads with one instruction. At three bits its six words lie together.
//
// A *record* holds a tile's scales, then its offsets, then its zero points, each as [span][16
// rows]. Rows and columns beyond the edge are zero bits. Weights with one span a row have one
// record for each strip, in the table. A row's *gain* is the float32 power of two that brings its
// largest weight near the top of float16, for kernels that round scaled weights.
#pragma once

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
inline constexpr int kRunThreads = 128;  // of a block that decodes a tile to float32
inline constexpr int kLaneBytes = 16;
inline constexpr int kChunkBytes = kLaneBytes * kWarpSize;
static_assert(kStepColumns == kMinSpan && kTileColumns == kMaxSpan);

enum class ScaleMode : int32_t {
  kChannel,  // one span a row and no offsets; the others read a record for every tile
  kTile,     // one span a tile and no offsets
  kGeneral,  // spans of any length, and perhaps offsets
};

QK_HOST_DEVICE constexpr int tile_bytes(int bits) { return kStripRows * kTileColumns * bits / 8; }

// From one lane's first word of a tile to the next lane's.
QK_HOST_DEVICE constexpr int lane_stride(int bits) { return bits == 3 ? 24 : kLaneBytes; }

// Codebooks have one scale a row. Narrow integers are too coarse for that to be worth kernels of
// its own.
QK_HOST_DEVICE constexpr bool has_mode(Codec codec, ScaleMode mode) {
  const bool per_channel = mode == ScaleMode::kChannel;
  return is_codebook(codec) ? per_channel : !per_channel || bits_of(codec) >= 4;
}

// Of shared memory, at the start of every block that decodes.
QK_HOST_DEVICE constexpr int codebook_bytes(Codec codec) {
  return is_codebook(codec) ? (codec == Codec::kE8PResidual3 ? 33 : 32) << 10 : 0;
}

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

struct TileLayout {
  Codec codec = Codec::kInt4;
  int32_t bits = 0;
  float residual_scale = 0;
  int32_t bands = 0;
  int32_t tiles = 0;       // in a strip
  int32_t span_shift = 0;  // a span is 2^span_shift steps, or the whole row

  ScaleMode mode = ScaleMode::kChannel;
  DType scale_type = DType::kNone;
  DType offset_type = DType::kNone;
  bool has_zeros = false;
  bool per_channel = false;  // one span a row
  PairFormat scale_pairs;
  PairFormat offset_pairs;

  // In bytes.
  int32_t offsets_in_record = 0;
  int32_t zeros_in_record = 0;
  int32_t record_bytes = 0;  // a multiple of 16
  int32_t slab_bytes = 0;
  int32_t shared_slab_bytes = 0;  // with the records that the mode reads, wherever they come from
  int64_t table_at = 0;

  TileLayout() = default;
  explicit TileLayout(const WeightFormat &format)
      : codec(format.codec),
        bits(format.bits()),
        residual_scale(format.residual_scale()),
        bands(static_cast<int32_t>(ceil_div(format.n, kBandRows))),
        tiles(static_cast<int32_t>(ceil_div(format.stored_k, kTileColumns))),
        scale_type(format.scale_type),
        offset_type(format.offset_type),
        has_zeros(format.has_zeros),
        per_channel(format.span_columns == 0),
        scale_pairs(scale_type),
        offset_pairs(offset_type) {
    const int span_columns = format.span_columns == 0 ? kTileColumns : format.span_columns;
    while ((kStepColumns << span_shift) < span_columns) {
      ++span_shift;
    }
    if (span_columns < kTileColumns || has_offsets()) {
      mode = ScaleMode::kGeneral;
    } else if (!per_channel || !has_mode(codec, ScaleMode::kChannel)) {
      mode = ScaleMode::kTile;
    }
    const int values = kTileColumns / span_columns * kStripRows;
    offsets_in_record = values * size_of(scale_type);
    zeros_in_record = offsets_in_record + values * size_of(offset_type);
    record_bytes = zeros_in_record + (has_zeros ? values : 0);
    slab_bytes = kBandStrips * (tile_bytes(bits) + (per_channel ? 0 : record_bytes));
    shared_slab_bytes =
        kBandStrips * (tile_bytes(bits) + (mode == ScaleMode::kChannel ? 0 : record_bytes));
    table_at = slab_at(bands, 0);
  }

  [[nodiscard]] QK_HOST_DEVICE bool has_offsets() const { return offset_type != DType::kNone; }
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
  [[nodiscard]] QK_HOST_DEVICE int64_t channel_record_at(int64_t strip) const {
    return common_gain_at() + kLaneBytes + strip * record_bytes;
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t record_at(int64_t strip, int64_t tile) const {
    return per_channel ? channel_record_at(strip)
                       : slab_at(strip / kBandStrips, tile) + slab_codes_bytes() +
                             strip % kBandStrips * record_bytes;
  }
  [[nodiscard]] int64_t payload_bytes() const {
    return channel_record_at(per_channel ? int64_t{bands} * kBandStrips : 0);
  }

  // The index, within each array of its tile's record, of the value for a row and stored column.
  [[nodiscard]] QK_HOST_DEVICE int index_in_record(int64_t row, int64_t column) const {
    const auto span = static_cast<int>(column % kTileColumns / kStepColumns) >> span_shift;
    return span * kStripRows + static_cast<int>(row % kStripRows);
  }
};

}  // namespace qk::cuda
