#include "lib/cuda/gemm/cublas_plan.h"

#include <algorithm>

#include "lib/cuda/gemm/fused_plan.h"
#include "lib/cuda/weights/dequantize.h"

namespace qk::cuda {
namespace {

// Chunks of nearly equal size, in whole bands.
int64_t chunk_rows(int64_t n, int64_t row_bytes) {
  const int64_t most = CublasPlan::kWeightBudget / row_bytes / kBandRows * kBandRows;
  return round_up(ceil_div(n, ceil_div(n, most)), kBandRows);
}

}  // namespace

CublasPlan::CublasPlan(const WeightFormat &format, int64_t m, bool writes_y)
    : direct(writes_y), w_row_stride(round_up(format.k, kInputAlignment / 2)) {
  w_rows = chunk_rows(format.n, 2 * w_row_stride);
  x_rows = direct ? m : std::min(m, kSumsBudget / (4 * w_rows));
  sums_at = Cublas::kWorkspaceBytes + 2 * w_rows * w_row_stride;
  workspace_bytes = sums_at + (direct ? 0 : 4 * x_rows * w_rows);
}

GemmSummary CublasPlan::summary(const WeightFormat &format, int64_t m) const {
  const int64_t launches =
      ceil_div(format.n, w_rows) * (1 + ceil_div(m, x_rows) * (direct ? 1 : 2));
  return {direct ? "dequantize + cuBLAS" : "dequantize + cuBLAS + finishing", launches,
          workspace_bytes};
}

CublasPlan plan_cublas(const WeightFormat &format, const GemmCall &call) {
  // Weights that may be too small for float16 need gains, which only finishing takes out.
  const bool in_range = call.x.type == DType::kBFloat16 ||
                        (format.scales.type == DType::kFloat16 && !format.scales.has_offsets());
  const bool y_suits = call.y.type == call.x.type || call.y.type == DType::kFloat32;
  return {format, call.x.rows,
          in_range && y_suits && call.bias.data == nullptr && call.addend.data == nullptr};
}

void enqueue_cublas_product(Cublas &cublas, const PackedWeights &weights, const GemmCall &call,
                            const CublasPlan &plan, cudaStream_t stream) {
  const WeightFormat &format = weights.format;
  auto *workspace = static_cast<char *>(call.workspace);
  for (int64_t column = 0; column < format.n; column += plan.w_rows) {
    const Matrix w{workspace + Cublas::kWorkspaceBytes, call.x.type,
                   std::min(plan.w_rows, format.n - column), format.k, plan.w_row_stride};
    enqueue_dequantize(weights, w, stream, column, !plan.direct);
    for (int64_t row = 0; row < call.x.rows; row += plan.x_rows) {
      const int64_t rows = std::min(plan.x_rows, call.x.rows - row);
      const Product product = product_of(weights, call, row, rows);
      if (plan.direct) {
        Matrix y = product.y;
        y.data = static_cast<char *>(y.data) + column * size_of(y.type);
        cublas.multiply(product.x, w, y, workspace, stream);
      } else {
        const Matrix sums{workspace + plan.sums_at, DType::kFloat32, rows, w.rows, plan.w_rows};
        cublas.multiply(product.x, w, sums, workspace, stream);
        enqueue_finishing(
            {.product = product, .sums = sums, .with_gains = true, .first_column = column}, false,
            stream);
      }
    }
  }
}

}  // namespace qk::cuda
