// Makes byte x from 16-bit x, in one pass that also does all that staging would.
#pragma once

#include <cstdint>

#include "kernels/gemm/staging.h"

namespace qk::cuda {

// With `a` the largest magnitude of a row, or of a tile of one:
enum class XRule {
  kFp8Token,   // scale = max(a / 448, 1 / 229376),  code = e4m3(x / scale)
  kFp8Group,   // scale = max(a, 1e-10) / 448,       code = e4m3(x * (1 / scale))
  kInt8Token,  // scale = a / 127,                   code = rint(x * (127 / a))
};

// A CTA holds its row in registers, some steps in each thread, which limits k to kMaxByteXColumns.
// Up to that length, int32 also holds any sum of int8 products.
inline constexpr int kMaxQuantizingThreads = 1024;
inline constexpr int kMaxThreadSteps = 4;
inline constexpr int kMaxByteXColumns = kMaxQuantizingThreads * kMaxThreadSteps * kStepColumns;

// For a grouped product.
struct Choices {
  const int32_t *rows = nullptr;  // the row of each, or kSkipped; null in a dense product
  int top_k = 0;                  // if the rows of x are tokens; 0 if they have been sorted
  Matrix factors{};               // [choices, 1], for the scales; or null data
};

// A CTA takes a row of x.
struct QuantizingArgs {
  RowArgs rows;  // the staged matrix takes the codes, and zeros to the end of its last tile
  Matrix scales;
  Choices choices;
  bool in_stored_order;  // for multiplies_stored_codes()
};

Kernel<QuantizingArgs> quantizing_kernel(XRule rule);

}  // namespace qk::cuda
