#include "lib/cuda/gemm/fused_launch.h"

#include <algorithm>
#include <array>

#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/driver.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

void describe_panels(const Matrix &x, int rows, void *map) {
  const std::array<cuuint64_t, 2> shape = {static_cast<cuuint64_t>(x.columns),
                                           static_cast<cuuint64_t>(x.rows)};
  const int size = size_of(x.type);
  const auto row_bytes = static_cast<cuuint64_t>(
      round_up(size * (x.rows == 1 ? x.columns : x.row_stride), kInputAlignment));
  const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(kPanelRowBytes / size),
                                         static_cast<cuuint32_t>(rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  const CUresult result = driver().encode_tensor_map(
      static_cast<CUtensorMap *>(map),
      size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, x.data,
      shape.data(), &row_bytes, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail(QK_CUDA_ERROR, "the driver reported error ", result, " while describing a matrix");
  }
}

namespace {

// Launches the kernel of any family.
struct Enqueue {
  const FormatKernels &kernels;
  const uint8_t *payload;
  const Product &product;
  const Launcher &launcher;
  const Routes &routes;

  [[nodiscard]] Variant variant(int x_rows) const {
    if (product.has_byte_x()) {
      const bool is_float16 = product.epilogue.y.type == DType::kFloat16;
      return {is_float16 ? DType::kFloat16 : DType::kBFloat16, product.layout.mode, x_rows, true};
    }
    return {product.x.type, product.layout.mode, x_rows};
  }

  void operator()(const gemv::Tiling &tiling) const {
    const gemv::Args args(product, payload, tiling, routes);
    const Launch launch{.grid = dim3(args.scheduler.n_tasks(), 1, args.scheduler.m_tasks()),
                        .block = dim3(kWarpSize, tiling.k_slices, tiling.slice_warps),
                        .cluster = {},
                        .shared_bytes = static_cast<int>(args.memory.total_bytes),
                        .dependent = launcher.dependent};
    launch_kernel(find_kernel(kernels.gemv, variant(tiling.x_rows)), launch, launcher.stream, args);
  }

  void operator()(const mma::Tiling &tiling) const {
    const mma::Args args(product, payload, tiling, routes);
    const Launch launch{
        .grid = dim3(args.scheduler.n_tasks(), tiling.cluster, args.scheduler.m_tasks()),
        .block = dim3(kWarpSize, tiling.slice_warps, tiling.k_slices),
        .cluster = dim3(1, tiling.cluster),
        .shared_bytes = args.memory.total_bytes,
        .dependent = launcher.dependent};
    launch_kernel(find_kernel(kernels.mma, variant(tiling.x_rows)), launch, launcher.stream, args);
  }

  void operator()(const wgmma::Tiling &tiling) const {
    wgmma::Args args(product, payload, tiling, routes);
    if (!tiling.gathers) {
      describe_panels(product.x, args.box_rows, args.x_map.data());
    }
    if (Epilogue &epilogue = args.product.epilogue; epilogue.addend.data != nullptr &&
                                                    epilogue.output == Output::kPairs &&
                                                    !tiling.splits_k()) {
      if (has_aligned_rows(epilogue.addend)) {
        args.addend_panels = tiling.task_bands(product.layout);
        args.addend_rows = args.scheduler.most_x_rows();
        describe_panels(epilogue.addend, args.addend_rows, args.addend_map.data());
      } else {
        epilogue.output = Output::kGeneral;
      }
    }
    const auto tasks = static_cast<int>(args.scheduler.tasks());
    const Launch launch{
        .grid = dim3(tiling.splits_k() ? tasks : std::min(tasks, tiling.ctas), tiling.cluster),
        .block = dim3(tiling.warps(product.layout) * kWarpSize),
        .cluster = dim3(tiling.paired ? 2 : 1, tiling.cluster),
        .shared_bytes = args.memory.total_bytes,
        .dependent = launcher.dependent};
    launch_kernel(find_kernel(kernels.wgmma, variant(tiling.x_rows)), launch, launcher.stream,
                  args);
  }
};

}  // namespace

RowArgs row_args(const StagingArgs &staging, const Norm &norm) {
  return {staging, norm,
          has_aligned_rows(staging.x) && staging.x.columns % kStagedColumns == 0 &&
              is_aligned(norm.gain, kInputAlignment)};
}

void enqueue_staging(const PackedWeights &weights, const Matrix &x, const Norm &norm,
                     const Matrix &staged, const Launcher &launcher) {
  constexpr int64_t kLeastSharedRows = 32;  // with a CTA for each, fewer leave the card idle
  constexpr int64_t kMostSharedBytes = 96 << 10;
  const StagingArgs args{x, weights.column_map, weights.early_reads, staged};
  if (norm.is_present()) {
    const int64_t threads =
        std::min<int64_t>(round_up(ceil_div(x.columns, kStagedColumns), kWarpSize), 512);
    launch_kernel(normalizing_kernel(), {dim3(x.rows), dim3(threads), {}, 0, launcher.dependent},
                  launcher.stream, row_args(args, norm));
    return;
  }
  const int64_t row_bytes = x.columns * size_of(x.type);
  if (weights.column_map != nullptr && size_of(x.type) == 2 && x.rows >= kLeastSharedRows &&
      row_bytes <= kMostSharedBytes && has_aligned_rows(x)) {
    launch_kernel(shared_staging_kernel(),
                  {dim3(x.rows), dim3(512), {}, static_cast<int>(row_bytes), launcher.dependent},
                  launcher.stream, args);
    return;
  }
  // A few rows are spread thin, since an SM serves scattered reads one by one.
  const int threads = x.rows <= 4 ? 64 : 128;
  const dim3 grid(ceil_div(staged.row_stride, int64_t{threads} * kStagedColumns), x.rows);
  launch_kernel(staging_kernel(x.type), {grid, dim3(threads), {}, 0, launcher.dependent},
                launcher.stream, args);
}

void enqueue_product(const PackedWeights &weights, const Product &product, const Tiling &tiling,
                     const Launcher &launcher, const Routes &routes) {
  const auto *payload = static_cast<const uint8_t *>(weights.payload);
  std::visit(Enqueue{kernels_of(weights.format.id), payload, product, launcher, routes}, tiling);
}

}  // namespace qk::cuda
