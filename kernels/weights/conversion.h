// Kernels that turn weights from one form into another. Each takes a grid of any size.
#pragma once

#include <cstdint>

#include "kernels/formats/tile_layout.h"
#include "kernels/kernel.h"
#include "lib/core/code_source.h"
#include "lib/core/formats/quantize.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

// The least row * columns + column at which a kernel met a bad value. It starts as kNoFault.
using FirstFault = unsigned long long;  // NOLINT(google-runtime-int): the type of atomicMin
inline constexpr FirstFault kNoFault = ~FirstFault{0};

struct PackArgs {
  TileLayout layout;
  int64_t stored_k;
  CodeSource source;
  uint8_t *payload;
  FirstFault *fault;

  // In all the tiles that hold the source's rows.
  [[nodiscard]] QK_HOST_DEVICE int64_t lanes() const {
    const int64_t strips =
        ceil_div(source.first_row + source.rows, kStripRows) - source.first_row / kStripRows;
    return strips * layout.tiles * kWarpSize;
  }
};

struct QuantizeArgs {
  QuantizeTask task;
  FirstFault *fault;
};

struct ScatterArgs {
  const uint8_t *dense;
  Matrix out;
};

Kernel<ScatterArgs> scatter_kernel();

}  // namespace qk::cuda
