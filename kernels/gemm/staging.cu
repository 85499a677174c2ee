#include "kernels/gemm/norm.cuh"
#include "kernels/gemm/staging.h"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"
#include "lib/core/weight_format.h"

namespace qk::cuda {
namespace {

// The columns of x for one piece of a staged row.
struct Columns {
  int of[kStagedColumns];
};

__device__ Columns neighbours(int first, int64_t end) {
  Columns columns{};
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    columns.of[i] = first + i < end ? first + i : kPadding;
  }
  return columns;
}

__device__ Columns columns_from(const StagingArgs &args, int first) {
  if (args.column_map != nullptr && first < args.staged.columns) {
    const auto *fours = reinterpret_cast<const int4 *>(args.column_map + first);
    const int4 both[] = {fours[0], fours[1]};
    return bit_cast<Columns>(both);
  }
  return neighbours(first, args.staged.columns);
}

__device__ uint4 *piece_at(const Matrix &staged, int64_t row, int column) {
  return reinterpret_cast<uint4 *>(static_cast<uint16_t *>(staged.data) + row * staged.row_stride +
                                   column);
}

__device__ void write_piece(const Matrix &staged, int64_t row, int column,
                            const uint16_t (&values)[kStagedColumns]) {
  *piece_at(staged, row, column) = bit_cast<uint4>(values);
}

__device__ void write_piece(const Matrix &staged, int64_t row, int column,
                            float (&values)[kStagedColumns]) {
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
    uint16_t tops[kStagedColumns];
#pragma unroll
    for (int i = 0; i < kStagedColumns; ++i) {
      tops[i] = take_term(values[i]);
    }
    write_piece(staged, row * kTermRows + term, column, tops);
  }
}

template <typename Element>
__device__ void stage_piece(const StagingArgs &args, const Element *from, const Columns &columns,
                            int64_t row, int column) {
  Element values[kStagedColumns];
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    // Under a condition, each load would work out its address from the start.
    const Element value = from[max(columns.of[i], 0)];
    values[i] = columns.of[i] == kPadding ? 0 : value;
  }
  write_piece(args.staged, row, column, values);
}

// With few rows the product waits for this, so as little as possible follows this kernel's own
// wait.
template <typename Element>
__global__ void stage_pieces(const __grid_constant__ StagingArgs args) {
  allow_next_kernel();  // the product can fetch its first weights meanwhile
  if (!args.early_reads) {
    wait_for_previous_kernel();
  }
  const auto column = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * kStagedColumns;
  if (column >= args.staged.columns) {
    return;
  }
  const Columns columns = columns_from(args, column);
  const Element *from = static_cast<const Element *>(args.x.data) + args.x.index(blockIdx.y, 0);
  wait_for_previous_kernel();
  stage_piece(args, from, columns, blockIdx.y, column);
}

__global__ void stage_through_shared(const __grid_constant__ StagingArgs args) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  uint8_t *row = dynamic_shared_memory();
  copy_async(row, static_cast<const uint16_t *>(args.x.data) + args.x.index(blockIdx.x, 0),
             2 * static_cast<int>(args.x.columns), thread, threads);
  commit_copies();
  Columns next = columns_from(args, thread * kStagedColumns);
  wait_for_copies<0>();
  __syncthreads();
  for (int column = thread * kStagedColumns; column < args.staged.columns;
       column += threads * kStagedColumns) {
    const Columns columns = next;
    next = columns_from(args, column + threads * kStagedColumns);
    stage_piece(args, reinterpret_cast<const uint16_t *>(row), columns, blockIdx.x, column);
  }
}

// Zeros where there is no column.
__device__ __noinline__ FloatRun gather_run(const void *row, DType type, Columns columns) {
  FloatRun run{};
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    const float value = load_float(row, type, max(columns.of[i], 0));
    run.values[i] = columns.of[i] == kPadding ? 0 : value;
  }
  return run;
}

__global__ void normalize_rows(const __grid_constant__ NormalizingArgs args) {
  __shared__ float sums[kWarpSize];
  const Matrix &x = args.staging.x;
  const Matrix &staged = args.staging.staged;
  const Norm &norm = args.norm;
  const auto first = static_cast<int>(threadIdx.x) * kStagedColumns;
  const auto step = static_cast<int>(blockDim.x) * kStagedColumns;
  const int size = x.type == DType::kFloat32 ? 4 : 2;
  const uint8_t *row = static_cast<const uint8_t *>(x.data) + blockIdx.x * x.row_stride * size;
  const auto *gain = static_cast<const uint8_t *>(norm.gain);
  allow_next_kernel();
  for (int column = first; column < x.columns; column += step) {
    prefetch_to_l2(gain + column * norm.gain_size);
  }
  wait_for_previous_kernel();

  const auto run_at = [&](int run) {
    const int column = run * kStagedColumns;
    return args.in_runs ? load_run(row + column * size, x.type)
                        : gather_run(row, x.type, neighbours(column, x.columns));
  };
  const auto runs = static_cast<int>(ceil_div(x.columns, kStagedColumns));
  float sum = 0;
  for (auto run = static_cast<int>(threadIdx.x); run < runs; run += static_cast<int>(blockDim.x)) {
    sum += sum_of_squares(run_at(run));
  }
  sum = sum_over_warp(sum);
  const uint32_t lane = threadIdx.x % kWarpSize;
  if (lane == 0) {
    sums[threadIdx.x / kWarpSize] = sum;
  }
  __syncthreads();
  const float factor = norm_factor(
      norm, sum_over_warp(lane * kWarpSize < blockDim.x ? sums[lane] : 0), runs, run_at);

  for (int column = first; column < staged.columns; column += step) {
    FloatRun run;
    if (args.in_runs && args.staging.column_map == nullptr) {
      run = normalized(load_run(row + column * size, x.type), factor,
                       load_run(gain + column * norm.gain_size, norm.gain_type));
    } else {
      const Columns columns = columns_from(args.staging, column);
      run = normalized(gather_run(row, x.type, columns), factor,
                       gather_run(gain, norm.gain_type, columns));
    }
    if (x.type == DType::kFloat32) {
      write_piece(staged, blockIdx.x, column, run.values);
    } else {
      *piece_at(staged, blockIdx.x, column) = x.type == DType::kFloat16
                                                  ? narrow_run<__half>(run.values)
                                                  : narrow_run<__nv_bfloat16>(run.values);
    }
  }
}

}  // namespace

Kernel<StagingArgs> staging_kernel(DType x_type) {
  return x_type == DType::kFloat32 ? stage_pieces<float> : stage_pieces<uint16_t>;
}

Kernel<StagingArgs> shared_staging_kernel() { return stage_through_shared; }

Kernel<NormalizingArgs> normalizing_kernel() { return normalize_rows; }

}  // namespace qk::cuda
