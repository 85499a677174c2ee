#include "lib/cuda/gemm/byte_x.h"

#include <algorithm>

#include "lib/cuda/gemm/fused_launch.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

XRule rule_for(const WeightFormat &format) {
  if (format.traits().byte_x.precision == XPrecision::kInt8) {
    return XRule::kInt8Token;
  }
  return x_has_groups(TileLayout(format).mode) ? XRule::kFp8Group : XRule::kFp8Token;
}

int64_t code_columns(const WeightFormat &format) { return round_up(format.stored_k, kTileColumns); }

int64_t groups(const WeightFormat &format) {
  return rule_for(format) == XRule::kFp8Group ? code_columns(format) / kTileColumns : 1;
}

}  // namespace

ByteXRows::ByteXRows(const WeightFormat &format, void *memory, int64_t rows)
    : codes(dense_matrix(memory, DType::kUInt8, rows, code_columns(format))),
      scales(dense_matrix(static_cast<char *>(memory) + codes.extent_bytes(), DType::kFloat32,
                          groups(format), round_up(rows, kAlignedScales))) {}

// Even a single row has room for its scales' padding.
int64_t ByteXRows::row_bytes(const WeightFormat &format) {
  return format.traits().byte_x.precision == XPrecision::kExact
             ? 0
             : code_columns(format) + groups(format) * kAlignedScales * int{sizeof(float)};
}

void enqueue_quantizing(const PackedWeights &weights, const Matrix &x, const Norm &norm,
                        const ByteXRows &rows, const Launcher &launcher, const Choices &choices) {
  // The number of threads does not follow m, since the order of a norm's sum follows it.
  constexpr int64_t kUsualThreadColumns = int64_t{2} * kStepColumns;
  const int64_t threads =
      std::min<int64_t>(round_up(ceil_div(rows.codes.columns, kUsualThreadColumns), kWarpSize),
                        kMaxQuantizingThreads);
  Matrix staged = rows.codes;
  staged.columns = weights.format.stored_k;
  launch_kernel(quantizing_kernel(rule_for(weights.format)),
                {dim3(x.rows), dim3(threads), {}, 0, launcher.dependent}, launcher.stream,
                {row_args({x, weights.column_map, false, staged}, norm), rows.scales, choices,
                 multiplies_stored_codes(weights.format.traits())});
}

}  // namespace qk::cuda
