// What the families of product kernels have in common on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/formats/tile_layout.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

inline constexpr int kInputAlignment = 16;  // bytes; of every row of x that a product kernel reads

// In shared memory x lies in *panels* of 64 columns. A row is 128 bytes, whose 16-byte pieces are
// permuted by XOR with the row's low bits, so that eight rows of one column fall in different
// banks.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 2 * kPanelColumns;
inline constexpr int kPanelAlignment = 8 * kPanelRowBytes;
inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;

// A *patch* is the float32 sums of one strip of W by 8 rows of x: four for each lane of a warp.
inline constexpr int kPatchXRows = 8;
inline constexpr int kPatchBytes = kStripRows * kPatchXRows * 4;

// A float32 is exactly the sum of three bfloat16 *terms*, which the tensor cores multiply by whole
// codes without rounding. Each row of such an x is staged as those three, and a fourth that holds
// anything and keeps them within a patch.
inline constexpr int kTerms = 3;
inline constexpr int kTermRows = kTerms + 1;

// How y can be written. The first two are for a y of x's type, with no addend.
enum class Output : int32_t {
  kPairs,  // all its pairs of elements are whole and aligned
  kHalves,
  kGeneral,
  kFromTerms,  // likewise, but x has kTermRows rows for each of y
};

// The operands of y = x * W^T + bias + addend.
struct Product {
  TileLayout layout;
  const uint8_t *payload = nullptr;
  bool early_reads = false;  // the payload may be read before the kernel ahead is complete

  Matrix x;  // in stored columns, with aligned rows
  Matrix y;
  Matrix bias;
  Matrix addend;

  Output output = Output::kGeneral;
};

// What tells apart the instantiations of one kernel for one format.
struct Variant {
  DType x_type;
  ScaleMode mode;
  int x_rows;  // that a CTA takes

  bool operator==(const Variant &) const = default;
};

template <typename Args>
struct Instantiation {
  Variant variant;
  Kernel<Args> kernel;
};

template <typename Args>
using Family = std::vector<Instantiation<Args>>;

}  // namespace qk::cuda
