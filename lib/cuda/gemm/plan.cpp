#include "lib/cuda/gemm/plan.h"

#include <algorithm>

#include "kernels/gemm/product.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

bool has_whole_pairs(const Matrix &matrix) {
  return matrix.data == nullptr ||
         (matrix.columns % 2 == 0 && matrix.row_stride % 2 == 0 && is_aligned(matrix.data, 4));
}

Output output_of(const WeightFormat &format, const GemmCall &call) {
  if (call.x.type == DType::kFloat32) {
    return Output::kFromTerms;
  }
  if (call.y.type != call.x.type) {
    return Output::kGeneral;
  }
  if (call.activation.is_present()) {
    return format.is_gated && call.activation.is_cubic() && call.addend.data == nullptr
               ? Output::kGated
               : Output::kGeneral;
  }
  if (has_whole_pairs(call.y) && has_whole_pairs(call.addend)) {
    return Output::kPairs;
  }
  return call.addend.data == nullptr ? Output::kHalves : Output::kGeneral;
}

}  // namespace

Problem problem_of(const WeightFormat &format, const GemmCall &call, bool batch_invariant) {
  return {.format = format,
          .x_type = call.x.type,
          .m = call.x.rows,
          .x_aligned = has_aligned_rows(call.x),
          .y_type = call.y.type,
          .adds = call.bias.data != nullptr || call.addend.data != nullptr,
          .transposed = call.transposed,
          .gain_size = call.norm_gain.data != nullptr ? size_of(call.norm_gain.type) : 0,
          .gain_aligned = is_aligned(call.norm_gain.data, kInputAlignment),
          .has_activation = call.activation.is_present(),
          .batch_invariant = batch_invariant,
          .x_precision = call.x_precision};
}

void Plan::enqueue(const PackedWeights &weights, const GemmCall &call,
                   const Launcher &launcher) const {
  for (int64_t column = 0; column < call.y.columns; column += chunk_columns) {
    for_each_chunk(call.of_columns(column, std::min(chunk_columns, call.y.columns - column)),
                   chunk_rows, [&](const GemmCall &chunk, int64_t row) {
                     enqueue_chunk(weights, {chunk, row, column}, launcher);
                   });
  }
}

bool has_aligned_rows(const Matrix &x) {
  constexpr int64_t kMaxRowBytes = int64_t{1} << 40;  // of a tensor map
  const int64_t row_bytes = x.row_stride * size_of(x.type);
  return is_aligned(x.data, kInputAlignment) &&
         x.columns * size_of(x.type) % kInputAlignment == 0 &&
         (x.rows == 1 || (row_bytes % kInputAlignment == 0 && row_bytes < kMaxRowBytes));
}

Epilogue epilogue_of(const WeightFormat &format, const GemmCall &call) {
  return {call.y,          call.bias,      call.addend, output_of(format, call),
          format.is_gated, call.activation};
}

void enqueue_finishing(const FinishingArgs &args, const Launcher &launcher) {
  Launch launch = launch_for_items(args.sums.rows * ceil_div(args.sums.columns, kFinishedColumns));
  launch.dependent = launcher.dependent;
  launch_kernel(finishing_kernel(), launch, launcher.stream, args);
}

}  // namespace qk::cuda
