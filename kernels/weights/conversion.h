// Kernels that turn weights from one form into another. Each takes a grid of any size.
#pragma once

#include <cstdint>

#include "kernels/formats/tile_layout.h"
#include "kernels/kernel.h"
#include "lib/core/formats/quantize.h"
#include "lib/core/piece.h"

namespace qk::cuda {

// The least row * columns + column at which a kernel met a bad value. It starts as kNoFault.
using FirstFault = unsigned long long;  // NOLINT(google-runtime-int): the type of atomicMin
inline constexpr FirstFault kNoFault = ~FirstFault{0};

// Checks a source whose fields are bytes.
struct BadCodeArgs {
  CodeSource source;
  int64_t stored_k;
  FormatTraits traits;
  FirstFault *fault;
};

// Adds codes to a payload that began as zeros.
struct PackArgs {
  TileLayout layout;
  int64_t stored_k;
  CodeSource source;
  uint8_t *payload;

  // In all the tiles that hold the source's rows.
  [[nodiscard]] QK_HOST_DEVICE int64_t lanes() const {
    const int64_t strips =
        source.stored_row(source.rows - 1) / kStripRows - source.first_row / kStripRows + 1;
    return strips * layout.tiles * kWarpSize;
  }
};

struct PlaneArgs {
  TileLayout layout;
  Plane plane;
  PlaneSource source;
  int64_t first_row;  // where the source's rows go
  int64_t row_step;
  int64_t rows;
  int64_t entries;  // of a row
  uint8_t *payload;
};

// Both it and its reciprocal are normal.
inline constexpr float kLargestGain = 0x1p126F;

// Works out the gains from a payload's planes, with a warp for each row. The common gain starts as
// kLargestGain.
struct GainArgs {
  TileLayout layout;
  int64_t n;
  int64_t spans;
  double reach;  // no weight is larger than this times its scale, but for offsets
  uint8_t *payload;
};

struct QuantizeArgs {
  QuantizeTask task;
  FirstFault *fault;
};

struct ScatterArgs {
  const uint8_t *dense;
  Matrix out;
};

Kernel<BadCodeArgs> bad_code_kernel();
Kernel<PlaneArgs> plane_kernel();
Kernel<GainArgs> gain_kernel();
Kernel<ScatterArgs> scatter_kernel();

}  // namespace qk::cuda
