#include "lib/cuda/gemm/cublas_plan.h"

#include <algorithm>

#include "kernels/gemm/product.h"
#include "lib/cuda/weights/dequantize.h"

namespace qk::cuda {
namespace {

// Chunks of nearly equal size, in whole bands.
int64_t w_rows_at_once(int64_t n, int64_t row_bytes) {
  const int64_t most = CublasPlan::kWeightBudget / row_bytes / kBandRows * kBandRows;
  return round_up(ceil_div(n, ceil_div(n, most)), kBandRows);
}

// Whether float16 holds the weights as they are. bfloat16 holds any.
bool suits_float16(const WeightFormat &format) {
  return format.scales.type == DType::kFloat16 && !format.scales.has_offsets() &&
         format.traits().least_value >= 1;
}

}  // namespace

CublasPlan::CublasPlan(const Problem &problem)
    : with_gains_(problem.x_type == DType::kFloat16 && !suits_float16(problem.format)),
      direct_(!with_gains_ && !problem.adds &&
              (problem.y_type == problem.x_type || problem.y_type == DType::kFloat32)),
      w_row_stride_(round_up(problem.format.k, kInputAlignment / 2)) {
  chunk_columns = w_rows_at_once(problem.format.n, 2 * w_row_stride_);
  chunk_rows = direct_ ? problem.m : std::min(problem.m, kSumsBudget / (4 * chunk_columns));
  sums_at_ = Cublas::kWorkspaceBytes + 2 * chunk_columns * w_row_stride_;
  summary = {.kernel = direct_ ? "dequantize + cuBLAS" : "dequantize + cuBLAS + finishing",
             .launches = ceil_div(problem.format.n, chunk_columns) *
                         (1 + ceil_div(problem.m, chunk_rows) * (direct_ ? 1 : 2)),
             .workspace_bytes = sums_at_ + (direct_ ? 0 : 4 * chunk_rows * chunk_columns)};
}

int64_t CublasPlan::workspace_bound(const WeightFormat &format, int64_t max_m) {
  return CublasPlan({.format = format, .m = max_m, .adds = true}).summary.workspace_bytes;
}

void CublasPlan::enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                               const Launcher &launcher) const {
  const GemmCall &call = chunk.call;
  auto *workspace = static_cast<char *>(call.workspace);
  const Matrix w{workspace + Cublas::kWorkspaceBytes, call.x.type, call.y.columns, weights.format.k,
                 w_row_stride_};
  if (chunk.first_row == 0) {
    enqueue_dequantize(weights, w, launcher.stream, chunk.first_column, with_gains_);
  }
  const Matrix sums{workspace + sums_at_, DType::kFloat32, call.y.rows, w.rows, chunk_columns};
  launcher.cublas->multiply(call.x, w, direct_ ? call.y : sums, workspace, launcher.stream);
  if (!direct_) {
    const void *gains = static_cast<const char *>(weights.payload) +
                        TileLayout(weights.format).gain_at(chunk.first_column);
    enqueue_finishing({.epilogue = epilogue_of(weights.format, call),
                       .sums = sums,
                       .gains = with_gains_ ? static_cast<const float *>(gains) : nullptr},
                      {launcher.stream, false, nullptr});
  }
}

}  // namespace qk::cuda
