#include "lib/cuda/product.h"

#include <algorithm>

#include "kernels/staging.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime.h"

namespace qk::cuda {
namespace {

void enqueue_staging(const StagingArgs &args, bool dependent, cudaStream_t stream) {
  Launch launch = launch_for_items(args.staged.rows * args.staged.row_stride / kStagedColumns);
  launch.dependent = dependent;
  launch_kernel(staging_kernel(), launch, stream, args);
}

void enqueue_decode(const WeightFormat &format, const Product &product, const DecodeTiling &tiling,
                    bool dependent, cudaStream_t stream) {
  const DecodeArgs args(product, tiling);
  const Launch launch{.grid = dim3(ceil_div(product.layout.strips, tiling.block_strips()),
                                   tiling.cluster, ceil_div(product.x.rows, tiling.batch_rows())),
                      .block = dim3(kWarpSize, tiling.team_warps, tiling.teams),
                      .cluster = dim3(1, tiling.cluster),
                      .shared_bytes = args.memory.total_bytes,
                      .dependent = dependent};
  launch_kernel(find_kernel(format, product.x.type, tiling), launch, stream, args);
}

}  // namespace

Problem problem_of(const PackedWeights &weights, const GemmCall &call) {
  const Matrix &x = call.x;
  const bool stride_aligned = x.rows == 1 || x.row_stride * size_of(x.type) % kInputAlignment == 0;
  return {weights.format, x.type, x.rows, is_aligned(x.data, kInputAlignment) && stride_aligned};
}

void enqueue_product(const PackedWeights &weights, const GemmCall &call, const Plan &plan,
                     bool dependent_launch, cudaStream_t stream) {
  for (int64_t first = 0; first < call.x.rows; first += plan.slice_rows) {
    const int64_t rows = std::min(plan.slice_rows, call.x.rows - first);
    Product product{.layout = TileLayout(weights.format),
                    .payload = static_cast<const uint8_t *>(weights.payload),
                    .early_reads = weights.early_reads,
                    .x = call.x.slice(first, rows),
                    .y = call.y.slice(first, rows),
                    .bias = call.bias,
                    .addend = call.addend.slice(first, rows)};
    if (plan.stages_x()) {
      const Matrix staged{call.workspace, call.x.type, rows, weights.format.stored_k,
                          plan.staged_row_stride};
      enqueue_staging({product.x, weights.column_map, staged}, dependent_launch, stream);
      product.x = staged;
    }
    enqueue_decode(weights.format, product, plan.tiling, dependent_launch, stream);
  }
}

}  // namespace qk::cuda
