// Writes packed weights out as a matrix. A block of kRunThreads takes a tile at a time. The grid is
// (tiles, any number of blocks that share the strips).
#pragma once

#include <cstdint>

#include "kernels/formats/tile_layout.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

struct DequantizeArgs {
  TileLayout layout;
  const uint8_t *payload;
  int32_t stored_k;
  const int32_t *column_map;  // null for the identity
  int32_t first_strip;        // of the rows that `out` takes
  Matrix out;                 // floats, or codes as Job::unpack_codes() gives them
  bool with_gains;            // each row times its gain
};

}  // namespace qk::cuda
