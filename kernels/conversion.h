// Kernels that turn weights from one form into another. Each takes a grid of any size.
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "kernels/tile_layout.h"
#include "lib/core/code_source.h"
#include "lib/core/matrix.h"
#include "lib/core/quantize.h"

namespace qk::cuda {

// The least row * columns + column at which a kernel met a bad value. It starts as kNoFault.
using FirstFault = unsigned long long;  // NOLINT(google-runtime-int): the type of atomicMin
inline constexpr FirstFault kNoFault = ~FirstFault{0};

struct PackArgs {
  TileLayout layout;
  int64_t stored_k;
  CodeSource source;
  int64_t first_word;  // the words of the strips that hold the source's rows
  int64_t words;
  uint8_t *payload;
  FirstFault *fault;
};

struct QuantizeArgs {
  QuantizeTask task;
  FirstFault *fault;
};

struct ScatterArgs {
  const uint8_t *dense;
  Matrix out;
};

Kernel<PackArgs> pack_kernel();
Kernel<QuantizeArgs> quantize_kernel();
Kernel<ScatterArgs> scatter_kernel();

}  // namespace qk::cuda
