// Byte x in a workspace, and the launch that puts it there.
#pragma once

#include "kernels/gemm/quantize_x.h"
#include "lib/cuda/gemm/plan.h"

namespace qk::cuda {

// All the codes, in whole tiles, and then the scales.
struct ByteXRows {
  Matrix codes;
  Matrix scales;

  ByteXRows(const WeightFormat &format, void *memory, int64_t rows);

  // 0 for a format that takes no byte x.
  static int64_t row_bytes(const WeightFormat &format);

  void replace_x(Product &product) const {
    product.x = codes;
    product.x_scales = scales;
  }
};

void enqueue_quantizing(const PackedWeights &weights, const Matrix &x, const Norm &norm,
                        const ByteXRows &rows, const Launcher &launcher,
                        const Choices &choices = {});

}  // namespace qk::cuda
