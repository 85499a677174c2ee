// How a tile of x lies in shared memory for mma.sync: rows of 16-byte pieces, permuted so that one
// piece of eight rows falls in different banks. Neighbouring rows swap the halves of each panel, so
// that four pieces of each of two rows do too.
#pragma once

#include "kernels/gemm/product.h"

namespace qk::cuda::mma {

__device__ __forceinline__ uint32_t x_piece_at(uint32_t row, uint32_t piece,
                                               uint32_t row_bytes = kTileRowBytes) {
  return row * row_bytes + (piece ^ (row % 2 * 4 + row % 8 / 2)) * kLaneBytes;
}

// From a piece of steps 0 and 1 to the same for an even step and the one after it.
__device__ __forceinline__ const uint8_t *x_at_step(const uint8_t *x, uint32_t piece_at, int step) {
  const int byte = step * kStepColumns * 2;
  return x + (piece_at ^ byte % kPanelRowBytes) + byte / kPanelRowBytes * kPanelRowBytes;
}

// Where a warp finds a tile's operands, but for the codes.
struct Stage {
  const uint8_t *x;
  const uint8_t *records;  // of its strips, one after another
  int tile;                // along the strip
};

}  // namespace qk::cuda::mma
