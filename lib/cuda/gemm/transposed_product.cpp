#include "lib/cuda/gemm/transposed_product.h"

#include <algorithm>

#include "lib/cuda/gemm/fused_plan.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

void enqueue_on_tensor_cores(const FormatKernels &kernels, const Product &product,
                             const transposed::Panels &panels, const Matrix &out,
                             const transposed::Tiling &tiling, bool dependent,
                             cudaStream_t stream) {
  const TileLayout &layout = product.layout;
  Launch rearranging = launch_for_items(product.x.rows * layout.bands * kBandStrips);
  rearranging.dependent = dependent;
  launch_kernel(transposed::panel_kernel(), rearranging, stream, {product.x, panels});

  const transposed::Args args{layout, product.payload, product.early_reads, panels,
                              out,    {layout, tiling}};
  const Launch launch{.grid = dim3(ceil_div(layout.tiles, tiling.task_tiles), tiling.splits,
                                   ceil_div(out.rows, panels.rows)),
                      .block = dim3(kWarpSize, kQuarters, tiling.task_tiles),
                      .cluster = {},
                      .shared_bytes = args.memory.total_bytes,
                      .dependent = dependent};
  const Variant variant{product.x.type, ScaleMode::kGeneral, tiling.x_rows};
  launch_kernel(find_kernel(kernels.transposed, variant), launch, stream, args);
}

void enqueue_in_float32(const FormatKernels &kernels, const Product &product, const Matrix &out,
                        const transposed::Tiling &tiling, cudaStream_t stream) {
  const TileLayout &layout = product.layout;
  const Launch launch{.grid = dim3(layout.tiles, tiling.splits, ceil_div(out.rows, tiling.x_rows)),
                      .block = dim3(kRunThreads),
                      .cluster = {}};
  launch_kernel(kernels.transposed_float32, launch, stream,
                {layout, product.payload, product.x, out});
}

}  // namespace

void enqueue_transposed(const PackedWeights &weights, const GemmCall &call,
                        const TransposedPlan &plan, bool dependent_launch, cudaStream_t stream) {
  const FormatKernels &kernels = kernels_of(weights.format.id);
  auto *workspace = static_cast<uint8_t *>(call.workspace);
  for (int64_t first = 0; first < call.x.rows; first += plan.chunk_rows) {
    const int64_t rows = std::min(plan.chunk_rows, call.x.rows - first);
    const Product product = product_of(weights, call, first, rows);
    const int64_t columns = weights.format.stored_k;
    const Matrix sums{workspace + plan.sums_at, DType::kFloat32, rows, columns,
                      round_up(columns, kFinishedColumns)};
    const Matrix &out = plan.direct ? product.y : sums;
    if (plan.panel_rows == 0) {
      enqueue_in_float32(kernels, product, out, plan.tiling, stream);
    } else {
      enqueue_on_tensor_cores(kernels, product, {workspace, plan.panel_rows, product.layout.bands},
                              out, plan.tiling, dependent_launch, stream);
    }
    if (!plan.direct) {
      enqueue_finishing({.product = product,
                         .sums = out,
                         .terms = plan.tiling.splits,
                         .term_stride = out.rows * out.row_stride,
                         .column_map = weights.column_map},
                        dependent_launch, stream);
    }
  }
}

}  // namespace qk::cuda
