// What makes a product *grouped*: each piece of x has its own expert's weights and bias. Which one
// is known only on the device, so the host counts on the most pieces, and those that are left over
// are empty.
#pragma once

#include <cstdint>

#include "kernels/divisor.h"
#include "lib/core/experts/routing.h"

namespace qk::cuda {

// Rows of x that lie together and have one expert. They are cut into pieces of nearly equal size.
struct alignas(16) Sweep {
  static constexpr int kMaxRows = 2048;  // which should stay in L2 meanwhile
  static constexpr int kPieceUnit = 16;  // the steps in which wgmma's width can follow a piece's

  int32_t first_row;
  int32_t first_piece;
  int16_t rows;  // 0 past the last piece
  int16_t pieces;
  int16_t piece_rows;  // of all but the last
  int16_t expert;

  static QK_HOST_DEVICE int piece_rows_for(int rows, int pieces, int most) {
    const int units = (rows + pieces * kPieceUnit - 1) / (pieces * kPieceUnit);
    return units * kPieceUnit < most ? units * kPieceUnit : most;
  }
};

struct Routes {
  int32_t pieces = 0;          // 0 in a dense product
  int32_t piece_rows = 1;      // at most
  int64_t payload_stride = 0;  // from one expert's to the next
  // For x that has been sorted by expert: the sweep of each piece.
  const Sweep *sweeps = nullptr;
  // If only its rows' numbers have been, which wgmma alone can take: the row of x for each.
  const int32_t *x_rows = nullptr;
  // Otherwise each choice is a piece, and has a row of y. A persistent kernel cannot take these.
  Routing routing{};
  Divisor choices_per_x_row{1};
};

}  // namespace qk::cuda
