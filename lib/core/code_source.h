// Where the codes of a checkpoint lie.
//
// In the layouts that quantizers write, however tiled or interleaved, the address of a code's first
// bit is a term for its row plus a term for its column. So two tables describe a layout, and
// sharding, sorting by group and padding only select from those tables. One packer a backend then
// serves every layout.
#pragma once

#include <cstdint>

#include "lib/core/arithmetic.h"
#include "lib/core/weight_format.h"

namespace qk {

struct CodeSource {
  const uint8_t *data = nullptr;
  int64_t data_bytes = 0;
  // The format's bits, or 8 for a byte that the code need not fill. With a codebook it is 32: each
  // of eight columns has the address of their e8p::Entry, which has been checked.
  int field_bits = 8;
  // A field that runs past the end of a 32-bit word, counted from `data`, goes on this far beyond.
  int64_t word_gap_bits = 0;
  uint32_t flipped_bits = 0;  // of each field, as the top one of two's complement
  int high_bits = 0;          // of a code that lie apart from its field, within one byte

  int64_t first_row = 0;  // where these rows go in the packed weights
  int64_t rows = 0;
  const int64_t *row_bit = nullptr;          // [rows]
  const int64_t *column_bit = nullptr;       // [stored_k]; kPadding reads as code 0
  int64_t row_step = 1;                      // between the places of its rows: 2 in gated weights
  const int64_t *high_column_bit = nullptr;  // likewise, if there are high bits

  [[nodiscard]] QK_HOST_DEVICE int64_t stored_row(int64_t row) const {
    return first_row + row * row_step;
  }

  // The inverse, which is outside 0 to rows - 1 if the source has no row there.
  [[nodiscard]] QK_HOST_DEVICE int64_t row_at(int64_t stored) const {
    const int64_t place = stored - first_row;
    return row_step == 1 ? place : (place % 2 == 0 ? place / 2 : -1);
  }

  [[nodiscard]] CodeSource slice(int64_t first, int64_t count) const {
    CodeSource part = *this;
    part.first_row = stored_row(first);
    part.row_bit += first;
    part.rows = count;
    return part;
  }

  // In these two, `row` is the source's own. The first is quicker, where fields are whole bytes.
  [[nodiscard]] QK_HOST_DEVICE uint32_t byte(int64_t row, int64_t stored_column) const {
    const int64_t bit = column_bit[stored_column];
    return bit == kPadding ? 0 : data[(row_bit[row] + bit) >> 3];
  }
  [[nodiscard]] QK_HOST_DEVICE uint32_t code(int64_t row, int64_t stored_column) const {
    if (column_bit[stored_column] == kPadding) {
      return 0;
    }
    int64_t bit = row_bit[row] + column_bit[stored_column];
    uint32_t field = 0;
    for (int read = 0; read < field_bits;) {
      const auto skipped = static_cast<int>(bit & 7);
      field |= static_cast<uint32_t>(data[bit >> 3] >> skipped) << read;
      read += 8 - skipped;
      bit += 8 - skipped;
      bit += (bit & 31) == 0 ? word_gap_bits : 0;
    }
    field = (field & ~0U >> (32 - field_bits)) ^ flipped_bits;
    if (high_bits != 0) {
      bit = row_bit[row] + high_column_bit[stored_column];
      field |= (data[bit >> 3] >> (bit & 7) & ((1U << high_bits) - 1)) << field_bits;
    }
    return field;
  }
};

}  // namespace qk
