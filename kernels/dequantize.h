// Writes packed weights out as a matrix. A block of kDequantizeThreads takes a tile at a time, and
// the grid may have any size.
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "kernels/tile_layout.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

inline constexpr int kDequantizeThreads = 128;

struct DequantizeArgs {
  TileLayout layout;
  const uint8_t *payload;
  int32_t stored_k;
  const int32_t *column_map;  // null for the identity
  int32_t first_strip;        // of the rows that `out` takes
  Matrix out;                 // floats for the weights, or uint8 for their codes
  bool with_gains;            // each row times its row_gain()
};

Kernel<DequantizeArgs> dequantize_kernel(int bits);

}  // namespace qk::cuda
