// Cuts the rows of x into blocks whose size is a compile-time constant, to keep sums in registers.
#pragma once

#include <cstdint>

#include "lib/core/arithmetic.h"

namespace qk::cpu {

template <int kRows, typename Multiply>
void largest_blocks_first(int64_t row, int64_t end, int64_t blocks, const Multiply &multiply) {
  for (; end - row > (kRows - 1) * blocks; row += kRows, --blocks) {
    multiply.template operator()<kRows>(row);
  }
  if constexpr (kRows > 1) {
    largest_blocks_first<kRows - 1>(row, end, blocks, multiply);
  }
}

// Calls multiply<size>(first row) for the fewest blocks that cover `rows`. Their sizes are nearly
// equal, because a small block leaves the FMA units idle.
template <int kMaxRows, typename Multiply>
void for_each_row_block(int64_t rows, const Multiply &multiply) {
  largest_blocks_first<kMaxRows>(0, rows, ceil_div(rows, kMaxRows), multiply);
}

}  // namespace qk::cpu
