#include "kernels/gemm/staged_row.cuh"
#include "kernels/gemm/staging.h"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda {
namespace {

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

__global__ void normalize_rows(const __grid_constant__ RowArgs args) {
  const Matrix &staged = args.staging.staged;
  allow_next_kernel();
  prefetch_gain(args);
  wait_for_previous_kernel();
  const StagedRow row(args, blockIdx.x);
  for (auto column = static_cast<int>(threadIdx.x) * kStagedColumns; column < staged.columns;
       column += static_cast<int>(blockDim.x) * kStagedColumns) {
    if (args.staging.x.type == DType::kFloat32) {
      FloatRun run = row.run_at(column);
      write_piece(staged, blockIdx.x, column, run.values);
    } else {
      *piece_at(staged, blockIdx.x, column) = row.piece_at(column);
    }
  }
}

}  // namespace

Kernel<StagingArgs> staging_kernel(DType x_type) {
  return x_type == DType::kFloat32 ? stage_pieces<float> : stage_pieces<uint16_t>;
}

Kernel<StagingArgs> shared_staging_kernel() { return stage_through_shared; }

Kernel<RowArgs> normalizing_kernel() { return normalize_rows; }

}  // namespace qk::cuda
