// What the families of product kernels have in common on the host.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/formats/tile_layout.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/norm.h"

namespace qk::cuda {

inline constexpr int kInputAlignment = 16;  // bytes; of every row of x that a product kernel reads

inline constexpr int kAlignedScales = kInputAlignment / sizeof(float);

// In shared memory x lies in *panels*. A row is 128 bytes, whose 16-byte pieces are permuted by XOR
// with the row's low bits, so that eight rows of one column fall in different banks. That is 64
// columns, or a whole tile of *byte x*: x that has been quantized to FP8 or int8.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 2 * kPanelColumns;
inline constexpr int kTileRowBytes = 2 * kPanelRowBytes;  // of 16-bit x
inline constexpr int kPanelAlignment = 8 * kPanelRowBytes;
inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;

QK_HOST_DEVICE constexpr int tile_panels(bool byte_x) { return byte_x ? 1 : 2; }

// FP8 weights need no decoding, so wgmma reads them from shared memory as they are stored. Their
// byte x has its columns in the same order, and any other in that of a ByteDecoder's fragments.
QK_HOST_DEVICE constexpr bool multiplies_stored_codes(const FormatTraits &traits) {
  return traits.bits == 8 && traits.byte_x.precision == XPrecision::kFp8;
}

// Byte x has a scale for each row. With FP8 weights in blocks it has one for each tile of a row, as
// their models were trained. No other weights take byte x in this mode.
QK_HOST_DEVICE constexpr bool x_has_groups(ScaleMode mode) { return mode == ScaleMode::kGeneral; }

// A *patch* is the float32 accumulators of one strip of W by 8 rows of x: four for each lane of a
// warp.
inline constexpr int kPatchXRows = 8;
inline constexpr int kPatchBytes = kStripRows * kPatchXRows * 4;

// A float32 is exactly the sum of three bfloat16 *terms*, which the tensor cores multiply by whole
// codes without rounding. Each row of such an x is staged as those three, and a fourth that holds
// anything and keeps them within a patch.
inline constexpr int kTerms = 3;
inline constexpr int kTermRows = kTerms + 1;

// Each term is the top 16 bits of what is left, which cannot overflow as rounding could.
QK_HOST_DEVICE uint16_t take_term(float &left) {
  const auto top = static_cast<uint16_t>(bit_cast<uint32_t>(left) >> 16);
  left = fabsf(left) == INFINITY ? 0 : left - bfloat16_to_float(top);
  return top;
}

// The operands of a product, but for the weights, which come with each task.
struct Product {
  TileLayout layout;
  // The task and its weights may be read before the kernel ahead is complete. Without this, the
  // next kernel must not be let start before then either: a grouped one reads the same routes.
  bool early_reads = false;
  Matrix x;  // in stored columns, with aligned rows
  Epilogue epilogue;
  Norm norm{};  // only for gemv, with a gain that is aligned as x is
  // Of byte x, in float32: a row for each group, and a column for each row of x. The rows
  // are aligned, and padded to that.
  Matrix x_scales{};

  [[nodiscard]] bool has_byte_x() const { return x_scales.data != nullptr; }
};

// What tells apart the instantiations of one kernel for one format.
struct Variant {
  DType x_type;  // with byte x, that of the epilogue's quick outputs
  ScaleMode mode;
  int x_rows;  // that a task may have
  bool byte_x = false;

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
