#include "lib/cuda/gemm/fused_plan.h"

#include <algorithm>
#include <array>

#include "kernels/gemm/staging.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/driver.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// Whether both ends of every row are aligned. Kernels copy whole pieces, and half of one could be
// the end of the caller's buffer.
bool has_aligned_rows(const Matrix &x) {
  constexpr int64_t kMaxRowBytes = int64_t{1} << 40;  // of a tensor map
  const int64_t row_bytes = x.row_stride * size_of(x.type);
  return is_aligned(x.data, kInputAlignment) &&
         x.columns * size_of(x.type) % kInputAlignment == 0 &&
         (x.rows == 1 || (row_bytes % kInputAlignment == 0 && row_bytes < kMaxRowBytes));
}

void enqueue_staging(const PackedWeights &weights, const Matrix &x, const Matrix &staged,
                     bool dependent, cudaStream_t stream) {
  constexpr int64_t kLeastSharedRows = 32;  // with a CTA for each, fewer leave the card idle
  constexpr int64_t kMostSharedBytes = 96 << 10;
  const StagingArgs args{x, weights.column_map, weights.early_reads, staged};
  const int64_t row_bytes = x.columns * size_of(x.type);
  if (weights.column_map != nullptr && size_of(x.type) == 2 && x.rows >= kLeastSharedRows &&
      row_bytes <= kMostSharedBytes && has_aligned_rows(x)) {
    launch_kernel(shared_staging_kernel(),
                  {dim3(x.rows), dim3(512), {}, static_cast<int>(row_bytes), dependent}, stream,
                  args);
    return;
  }
  // A few rows are spread thin, since an SM serves scattered reads one by one.
  const int threads = x.rows <= 4 ? 64 : 128;
  const dim3 grid(ceil_div(staged.row_stride, int64_t{threads} * kStagedColumns), x.rows);
  launch_kernel(staging_kernel(x.type), {grid, dim3(threads), {}, 0, dependent}, stream, args);
}

// Writes the tensor map with which TMA cuts panels of `rows` rows out of x.
void describe_panels(const Matrix &x, int rows, void *map) {
  const std::array<cuuint64_t, 2> shape = {static_cast<cuuint64_t>(x.columns),
                                           static_cast<cuuint64_t>(x.rows)};
  const auto row_bytes = static_cast<cuuint64_t>(
      round_up(2 * (x.rows == 1 ? x.columns : x.row_stride), kInputAlignment));
  const std::array<cuuint32_t, 2> box = {kPanelColumns, static_cast<cuuint32_t>(rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  const CUresult result = driver().encode_tensor_map(
      static_cast<CUtensorMap *>(map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, x.data, shape.data(),
      &row_bytes, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail(QK_CUDA_ERROR, "the driver reported error ", result, " while describing x");
  }
}

// Launches the kernel of either family.
struct Enqueue {
  const FormatKernels &kernels;
  const Product &product;
  bool dependent;
  cudaStream_t stream;

  [[nodiscard]] Variant variant(int x_rows) const {
    return {product.x.type, product.layout.mode, x_rows};
  }

  void operator()(const mma::Tiling &tiling) const {
    const mma::Args args(product, tiling);
    const Launch launch{.grid = dim3(tiling.n_tasks(product.layout), tiling.cluster,
                                     ceil_div(product.x.rows, tiling.x_rows)),
                        .block = dim3(kWarpSize, tiling.slice_warps, tiling.k_slices),
                        .cluster = dim3(1, tiling.cluster),
                        .shared_bytes = args.memory.total_bytes,
                        .dependent = dependent};
    launch_kernel(find_kernel(kernels.mma, variant(tiling.x_rows)), launch, stream, args);
  }

  void operator()(const wgmma::Tiling &tiling) const {
    wgmma::Args args(product, tiling);
    describe_panels(product.x, args.box_rows, args.x_map.data());
    const int tasks = args.schedule.tasks();
    const Launch launch{
        .grid = dim3(tiling.splits_k() ? tasks : std::min(tasks, tiling.ctas), tiling.cluster),
        .block = dim3(wgmma::budget_for(tiling.x_rows)
                          .threads(tiling.k_slices * tiling.task_bands(product.layout))),
        .cluster = dim3(tiling.paired ? 2 : 1, tiling.cluster),
        .shared_bytes = args.memory.total_bytes,
        .dependent = dependent};
    launch_kernel(find_kernel(kernels.wgmma, variant(tiling.x_rows)), launch, stream, args);
  }
};

Output output_of(const GemmCall &call) {
  const Matrix &y = call.y;
  if (call.x.type == DType::kFloat32) {
    return Output::kFromTerms;
  }
  if (y.type != call.x.type || call.addend.data != nullptr) {
    return Output::kGeneral;
  }
  const bool whole_pairs = y.columns % 2 == 0 && y.row_stride % 2 == 0 && is_aligned(y.data, 4);
  return whole_pairs ? Output::kPairs : Output::kHalves;
}

}  // namespace

Problem problem_of(const PackedWeights &weights, const GemmCall &call) {
  return {weights.format, call.x.type, call.x.rows, has_aligned_rows(call.x)};
}

Product product_of(const PackedWeights &weights, const GemmCall &call, int64_t first_row,
                   int64_t rows) {
  return {.layout = TileLayout(weights.format),
          .payload = static_cast<const uint8_t *>(weights.payload),
          .early_reads = weights.early_reads,
          .x = call.x.slice(first_row, rows),
          .y = call.y.slice(first_row, rows),
          .bias = call.bias,
          .addend = call.addend.slice(first_row, rows),
          .output = output_of(call)};
}

void enqueue_product(const PackedWeights &weights, const GemmCall &call, const Plan &plan,
                     bool dependent_launch, cudaStream_t stream) {
  for (int64_t first = 0; first < call.x.rows; first += plan.chunk_rows) {
    const int64_t rows = std::min(plan.chunk_rows, call.x.rows - first);
    Product product = product_of(weights, call, first, rows);
    if (plan.stages_x()) {
      const Matrix staged{call.workspace, plan.has_terms() ? DType::kBFloat16 : call.x.type,
                          rows * plan.staged_rows, weights.format.stored_k, plan.staged_row_stride};
      enqueue_staging(weights, product.x, staged, dependent_launch, stream);
      product.x = staged;
    }
    std::visit(Enqueue{kernels_of(weights.format.id), product, dependent_launch, stream},
               plan.tiling);
  }
}

void enqueue_finishing(const FinishingArgs &args, bool dependent_launch, cudaStream_t stream) {
  Launch launch = launch_for_items(args.sums.rows * ceil_div(args.sums.columns, kFinishedColumns));
  launch.dependent = dependent_launch;
  launch_kernel(finishing_kernel(), launch, stream, args);
}

}  // namespace qk::cuda
