// The packed layout that every GPU kernel reads.
//
//   payload: codes[strip][tile], then records[strip][tile]
//
// A strip is 16 rows of W, and a tile is 128 stored columns of a strip. A tile is 8 *steps* of 16
// columns, each the A operand of one mma.m16n8k16 or one warp's share of a wgmma. Codes lie in the
// order in which those instructions want them, so lanes never trade values. Lane l holds 32 *pairs*
// of neighbouring columns, four for each step:
//
//   pair p:   row = l / 4 + 8 * (p % 2),   columns = 16 * (p / 4) + 8 * (p / 2 % 2) + 2 * (l % 4) +
//   {0, 1}
//
// A pair's codes sit at the same bit in the two halves of a 32-bit word, so one mask extracts both.
// Pairs fill words from the low end. Four words are a lane's 16 bytes of a 512-byte *chunk*, which
// a warp reads with one instruction, and a tile is bits / 2 chunks.
//
// A tile's record holds its scales, then its offsets, then its zero points, each as [span][16 rows]
// with rows r and r + 8 side by side, as a lane needs them. Weights with one span a row have one
// record a strip. Rows and columns beyond the edge are zero bits.
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kTileColumns = 128;
inline constexpr int kStepColumns = 16;
inline constexpr int kTileSteps = kTileColumns / kStepColumns;
inline constexpr int kLaneBytes = 16;
inline constexpr int kChunkBytes = kLaneBytes * kWarpSize;
static_assert(kStepColumns == kMinSpan && kTileColumns == kMaxSpan);

QK_HOST_DEVICE constexpr int tile_bytes(int bits) { return kStripRows * kTileColumns * bits / 8; }

// With float32 scales and offsets, and zero points.
QK_HOST_DEVICE constexpr int max_record_bytes(bool fine) {
  return (fine ? kTileSteps : 1) * kStripRows * (4 + 4 + 1);
}

// The row and column within its tile of the code at `bit` of the tile's `word`.
QK_HOST_DEVICE constexpr Position position_in_tile(int bits, int word, int bit) {
  const int lane = word / 4 % kWarpSize;
  const int lane_word = word / (4 * kWarpSize) * 4 + word % 4;
  const int pair = (lane_word * 16 + bit % 16) / bits;
  return {lane / 4 + 8 * (pair % 2), 8 * (pair / 2) + 2 * (lane % 4) + bit / 16};
}

// The inverse: 32 * word + bit.
QK_HOST_DEVICE constexpr int bit_in_tile(int bits, int row, int column) {
  const int lane = 4 * (row % 8) + column % 8 / 2;
  const int pair = 2 * (column / 8) + row / 8;
  const int lane_word = pair * bits / 16;
  const int word = lane_word / 4 * (4 * kWarpSize) + 4 * lane + lane_word % 4;
  return 32 * word + 16 * (column % 2) + pair * bits % 16;
}

struct TileLayout {
  int32_t bits = 0;
  int32_t strips = 0;
  int32_t tiles = 0;       // in a strip
  int32_t span_shift = 0;  // a span is 2^span_shift steps

  DType scale_type = DType::kNone;
  DType offset_type = DType::kNone;
  bool has_zeros = false;

  // In bytes.
  int32_t offsets_in_record = 0;
  int32_t zeros_in_record = 0;
  int32_t record_bytes = 0;        // a multiple of 16
  int32_t record_tile_stride = 0;  // 0 when a strip has one record
  int64_t record_strip_stride = 0;
  int64_t records_begin = 0;

  TileLayout() = default;
  explicit TileLayout(const WeightFormat &format)
      : bits(format.bits()),
        strips(static_cast<int32_t>(ceil_div(format.n, kStripRows))),
        tiles(static_cast<int32_t>(ceil_div(format.stored_k, kTileColumns))),
        scale_type(format.scale_type),
        offset_type(format.offset_type),
        has_zeros(format.has_zeros) {
    const bool per_channel = format.span_columns == 0;
    while ((kStepColumns << span_shift) < (per_channel ? kTileColumns : format.span_columns)) {
      ++span_shift;
    }
    const int values = (kTileSteps >> span_shift) * kStripRows;
    offsets_in_record = values * size_of(scale_type);
    zeros_in_record = offsets_in_record + values * size_of(offset_type);
    record_bytes = zeros_in_record + (has_zeros ? values : 0);
    record_tile_stride = per_channel ? 0 : record_bytes;
    record_strip_stride = int64_t{record_bytes} * (per_channel ? 1 : tiles);
    records_begin = codes_at(strips, 0);
  }

  [[nodiscard]] QK_HOST_DEVICE bool has_offsets() const { return offset_type != DType::kNone; }
  // Several spans in a tile.
  [[nodiscard]] QK_HOST_DEVICE bool is_fine() const { return (1 << span_shift) < kTileSteps; }

  [[nodiscard]] QK_HOST_DEVICE int64_t codes_at(int64_t strip, int64_t tile) const {
    return (strip * tiles + tile) * tile_bytes(bits);
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t record_at(int64_t strip, int64_t tile) const {
    return records_begin + strip * record_strip_stride + tile * record_tile_stride;
  }
  [[nodiscard]] int64_t payload_bytes() const { return record_at(strips, 0); }

  // The index, within each array of its tile's record, of the value for a row and stored column.
  [[nodiscard]] QK_HOST_DEVICE int index_in_record(int64_t row, int64_t column) const {
    const auto span = static_cast<int>(column % kTileColumns / kStepColumns) >> span_shift;
    return span * kStripRows + static_cast<int>(2 * (row % 8) + row % kStripRows / 8);
  }
};

}  // namespace qk::cuda
