// Writes packed weights out as a matrix. A CTA of kRunThreads takes a tile at a time. The grid is
// (tiles, any number of CTAs that share the strips).
#pragma once

#include <cstdint>

#include "kernels/formats/tile_layout.h"
#include "lib/core/matrix.h"

struct qk_fault;  // so that a change to the public header rebuilds few kernels

namespace qk::cuda {

struct DequantizeArgs {
  TileLayout layout;
  const uint8_t *payload;
  int32_t stored_k;
  const int32_t *column_map;  // null for the identity
  int32_t first_strip = 0;    // of the rows that `out` takes
  Matrix out;                 // floats, or codes as Packer::unpack_codes() gives them
  bool with_gains = false;    // each row times its gain
  int32_t gated_n = 0;        // n, if `out` or the indices have the gate's rows first

  [[nodiscard]] QK_HOST_DEVICE int out_row(int64_t stored_row) const {
    return static_cast<int>(gated_n == 0 ? stored_row : gated_row(stored_row, gated_n));
  }
  [[nodiscard]] QK_HOST_DEVICE int64_t stored_row(int64_t row) const {
    return gated_n == 0 ? row : stored_gated_row(row, gated_n);
  }
};

inline constexpr int kGatheredRows = kStripRows / 2;  // by a CTA at a time

struct GatherArgs {
  DequantizeArgs rows;  // `out` has one for each index
  int64_t n;
  const void *indices;
  DType index_type;
  qk_fault *fault;
};

}  // namespace qk::cuda
