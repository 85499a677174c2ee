// The operands of y = x * W^T + bias + addend, as every product kernel takes them.
#pragma once

#include <cstdint>

#include "kernels/tile_layout.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

inline constexpr int kInputAlignment = 16;  // bytes; of every row of x that a product kernel reads

struct Product {
  TileLayout layout;
  const uint8_t *payload = nullptr;
  bool early_reads = false;  // the payload may be read before the kernel ahead is complete

  Matrix x;  // in stored columns, with aligned rows
  Matrix y;
  Matrix bias;
  Matrix addend;
};

}  // namespace qk::cuda
