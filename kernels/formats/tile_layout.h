// The packed layout that every GPU kernel reads.
//
//   payload: slabs[band][tile], any shared records[along k][strip], then a table
//   slab:    codes[4 strips], then records[4 strips] unless they are shared
//   table:   gains[row], the least of those, then any row factors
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
// with one instruction. At five bits they lie in twos, and at three bits a lane's six lie together.
// At eight bits each 512 bytes are also a matrix that wgmma can read from shared memory as it is:
// half of the columns of the eight even rows, or of the odd ones, in its 64-byte swizzle.
//
// A *record* holds a tile's share of each plane of scales, as [pair of rows][entry][even, odd], so
// that a lane's share is contiguous. TwoLevelShape says how two-level scales differ. A *shared*
// record serves several tiles: all of its strip's with one span a row, or two under a super-scale.
//
// Rows and columns beyond the edge are zero bits. A row's *gain* is the float32 power of two that
// brings its largest weight near the top of float16, for kernels that round scaled weights.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kRowPairs = kStripRows / 2;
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
QK_HOST_DEVICE constexpr int lane_stride(int bits) {
  return bits == 3 ? 24 : (bits == 5 ? kLaneBytes / 2 : kLaneBytes);
}

// The byte of a tile at which a lane's first word lies.
QK_HOST_DEVICE constexpr int lane_at(int bits, int lane) {
  return (bits == 8 ? lane ^ lane >> 3 : lane) * lane_stride(bits);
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

// As PairFormat, for one-byte floats. Each is first made a bfloat16, from a half that holds it
// twice.
struct ByteFormat {
  uint32_t sign_mask = 0;
  uint32_t shift = 0;
  uint32_t magnitude_mask = 0;
  uint32_t least = 0;  // E8M0's 0 is a subnormal
  float factor = 0;    // for the difference between the exponents' biases

  static ByteFormat of(DType type) {
    return type == DType::kFloat8E4M3 ? ByteFormat{0x80008000, 4, 0x07f007f0, 0, 0x1p120F}
                                      : ByteFormat{0, 1, 0x7f807f80, 0x00400040, 1};
  }
};

// A record of two-level scales is heads[tile][pair of rows], then tails[pair of rows]: two loads a
// lane. A head holds the scales and then any offsets, each as [span][even, odd], in just their
// bits. The super-scales and super-offsets, a word each, follow them in the head while it has room.
//
// A super-scale covers two tiles. Usually each tile's record repeats it, so that one bulk copy
// fetches all that a slab needs. Beside 2-bit codes that would add 5% to the size, so there the two
// tiles share a record, which lies outside the slabs.
struct TwoLevelShape {
  int tiles = 0;       // of a record
  int plane_bits = 0;  // of a head's scales
  int field_words = 0;
  int head_words = 0;
  int tail_words = 0;

  TwoLevelShape() = default;
  QK_HOST_DEVICE constexpr TwoLevelShape(TwoLevel kind, int code_bits)
      : tiles(code_bits == 2 ? kSuperColumns / kTileColumns : 1),
        plane_bits(2 * kind.bits * kTileColumns / kind.span_columns),
        field_words(((kind.has_offsets ? 2 : 1) * plane_bits + 31) / 32),
        head_words(field_words <= 2 ? 2 : 4),
        tail_words(field_words + (kind.has_offsets ? 2 : 1) - head_words) {}

  // In the record, of a pair's word. `tile` counts along the strip.
  [[nodiscard]] QK_HOST_DEVICE constexpr uint32_t word_at(uint32_t tile, int pair, int word) const {
    return 4 * (word < head_words
                    ? (tile % tiles * kRowPairs + pair) * head_words + word
                    : tiles * kRowPairs * head_words + pair * tail_words + word - head_words);
  }

  [[nodiscard]] QK_HOST_DEVICE constexpr int record_bytes() const {
    return 4 * kRowPairs * (tiles * head_words + tail_words);
  }
};

// What a kernel needs for its first copy comes first: each line of its arguments is a cache miss.
struct TileLayout {
  int32_t bits = 0;
  int32_t bands = 0;
  int32_t tiles = 0;  // in a strip
  bool shares_records = false;
  bool pairs_tiles = false;  // a shared record serves two tiles, and not the whole strip
  ScaleMode mode = ScaleMode::kGeneral;

  // In bytes.
  int32_t record_bytes = 0;  // a multiple of 16
  int32_t slab_bytes = 0;
  int32_t ring_slab_bytes = 0;  // in shared memory, with any records that the mode reads
  int64_t shared_records_at = 0;
  int64_t table_at = 0;
  int32_t plane_at[kSuperScales] = {};  // in a record of one level
  int32_t table_bytes = 0;              // of the decoder, at the start of shared memory

  ScaleFormat scales;
  PairFormat scale_pairs;
  PairFormat offset_pairs;
  int32_t span_shift = 0;  // a span is 2^span_shift steps, or the whole row
  int32_t spans = 0;       // of a row in a record
  bool has_zeros = false;  // other than a decoder's first ones, in a plane or not
  float residual_scale = 0;
  ByteFormat scale_bytes;
  TwoLevel two_level;  // of the format
  int32_t value_table = 0;

  TileLayout() = default;
  explicit TileLayout(const WeightFormat &format)
      : bits(format.bits()),
        bands(static_cast<int32_t>(ceil_div(format.n, kBandRows))),
        tiles(static_cast<int32_t>(ceil_div(format.stored_k, kTileColumns))),
        shares_records(format.scales.span_columns == 0),
        mode(mode_of(format)),
        table_bytes(format.traits().table_bytes),
        scales(format.scales),
        scale_pairs(scales.type),
        offset_pairs(scales.offset_type),
        span_shift(std::countr_zero(static_cast<unsigned>(
            scales.span_columns == 0 ? kTileSteps : scales.span_columns / kStepColumns))),
        spans(kTileSteps >> span_shift),
        has_zeros(scales.has_zeros || scales.is_unsigned),
        residual_scale(format.residual_scale()),
        scale_bytes(ByteFormat::of(scales.type)),
        two_level(format.traits().two_level),
        value_table(format.traits().value_table) {
    if (scales.has_super_scales) {
      const TwoLevelShape shape(two_level, bits);
      record_bytes = shape.record_bytes();
      shares_records = pairs_tiles = shape.tiles > 1;
    } else {
      for (const Plane plane : {kScales, kOffsets, kZeros}) {
        plane_at[plane] = record_bytes;
        record_bytes += spans * kStripRows * size_of(scales.type_of(plane));
      }
    }
    slab_bytes = kBandStrips * (tile_bytes(bits) + (shares_records ? 0 : record_bytes));
    ring_slab_bytes =
        kBandStrips * (tile_bytes(bits) + (mode == ScaleMode::kChannel ? 0 : record_bytes));
    shared_records_at = slab_at(bands, 0);
    table_at =
        shares_records ? record_at(int64_t{bands} * kBandStrips, tiles - 1) : shared_records_at;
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
  // The shared record of a strip's first tile.
  [[nodiscard]] QK_HOST_DEVICE int64_t shared_record_at(int64_t strip) const {
    return shared_records_at + strip * record_bytes;
  }
  // From that record to this tile's.
  [[nodiscard]] QK_HOST_DEVICE int64_t shared_record_step(uint32_t tile) const {
    return pairs_tiles ? int64_t{tile / 2} * bands * (kBandStrips * record_bytes) : 0;
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t record_at(int64_t strip, uint32_t tile) const {
    return shares_records ? shared_record_at(strip) + shared_record_step(tile)
                          : slab_at(strip / kBandStrips, tile) + slab_codes_bytes() +
                                strip % kBandStrips * record_bytes;
  }
  [[nodiscard]] int64_t payload_bytes() const {
    return row_factor_at(scales.has_row_factors ? int64_t{bands} * kBandRows : 0);
  }

  // The bit at which a row has one of its entries of a plane. A super-scale's is in its first tile.
  [[nodiscard]] QK_HOST_DEVICE int64_t entry_bit(Plane plane, int64_t row, int64_t entry) const {
    if (plane == kRowFactors) {
      return 8 * row_factor_at(row);
    }
    const auto tile = static_cast<uint32_t>(
        plane >= kSuperScales ? entry * (kSuperColumns / kTileColumns) : entry / spans);
    const int64_t record = record_at(row / kStripRows, tile);
    const auto pair = static_cast<int>(row % kStripRows / 2);
    const int64_t index = 2 * (entry % spans) + row % 2;
    if (!scales.has_super_scales) {
      return 8 * (record + plane_at[plane] +
                  (2 * spans * pair + index) * size_of(scales.type_of(plane)));
    }
    const TwoLevelShape shape(two_level, bits);
    if (plane >= kSuperScales) {
      return 8 * (record + shape.word_at(tile, pair, shape.field_words + plane - kSuperScales)) +
             16 * (row % 2);
    }
    return 8 * (record + shape.word_at(tile, pair, 0)) +
           (plane == kOffsets ? shape.plane_bits : 0) + index * two_level.bits;
  }

  // Whether a plane's entries are fields of two_level.bits.
  [[nodiscard]] QK_HOST_DEVICE bool is_in_fields(Plane plane) const {
    return scales.has_super_scales && plane < kZeros;
  }

  // The entry at that bit of some memory.
  [[nodiscard]] QK_HOST_DEVICE float load(Plane plane, const uint8_t *memory, int64_t bit) const {
    const uint8_t *at = memory + bit / 8;
    if (!is_in_fields(plane)) {
      return load_entry(at, scales.type_of(plane), 0);
    }
    const int field = (at[0] | at[1] << 8) >> bit % 8 & ((1 << two_level.bits) - 1);
    const int sign = two_level.has_offsets ? 0 : 1 << (two_level.bits - 1);
    return static_cast<float>((field ^ sign) - sign);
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
