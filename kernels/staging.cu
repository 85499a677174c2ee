#include "kernels/ptx/grid.cuh"
#include "kernels/staging.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {
namespace {

// The columns of x for one piece of a staged row.
struct Columns {
  int of[kStagedColumns];
};

__device__ Columns columns_from(const StagingArgs &args, int first) {
  if (args.column_map != nullptr && first < args.staged.columns) {
    const auto *fours = reinterpret_cast<const int4 *>(args.column_map + first);
    const int4 both[] = {fours[0], fours[1]};
    return bit_cast<Columns>(both);
  }
  Columns columns{};
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    columns.of[i] = first + i < args.staged.columns ? first + i : kPadding;
  }
  return columns;
}

__device__ void write_piece(const Matrix &staged, int64_t row, int column,
                            const uint16_t (&values)[kStagedColumns]) {
  *reinterpret_cast<uint4 *>(static_cast<uint16_t *>(staged.data) + row * staged.row_stride +
                             column) = bit_cast<uint4>(values);
}

// Each term takes the top 16 bits of what is left, which cannot overflow as rounding could.
__device__ void write_piece(const Matrix &staged, int64_t row, int column,
                            float (&values)[kStagedColumns]) {
#pragma unroll
  for (int term = 0; term < kFloat32Terms; ++term) {
    uint16_t tops[kStagedColumns];
#pragma unroll
    for (int i = 0; i < kStagedColumns; ++i) {
      tops[i] = static_cast<uint16_t>(bit_cast<uint32_t>(values[i]) >> 16);
      values[i] = isinf(values[i]) ? 0 : values[i] - bfloat16_to_float(tops[i]);
    }
    write_piece(staged, row * kTermRows + term, column, tops);
  }
}

template <typename Element>
__global__ void stage_rows(const __grid_constant__ StagingArgs args) {
  allow_next_kernel();  // the product can fetch its first weights meanwhile
  if (!args.early_reads) {
    wait_for_previous_kernel();
  }
  auto column = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * kStagedColumns;
  Columns columns = columns_from(args, column);
  wait_for_previous_kernel();

  const Element *row = static_cast<const Element *>(args.x.data) + args.x.index(blockIdx.x, 0);
  if (args.through_shared) {
    copy_async(dynamic_shared_memory(), row, static_cast<int>(args.x.columns * sizeof(Element)),
               static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x));
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    row = reinterpret_cast<const Element *>(dynamic_shared_memory());
  }
  while (column < args.staged.columns) {
    const int next = column + static_cast<int>(gridDim.y * blockDim.x) * kStagedColumns;
    const Columns next_columns = columns_from(args, next);
    Element values[kStagedColumns];
#pragma unroll
    for (int i = 0; i < kStagedColumns; ++i) {
      values[i] = columns.of[i] == kPadding ? 0 : row[columns.of[i]];
    }
    write_piece(args.staged, blockIdx.x, column, values);
    column = next;
    columns = next_columns;
  }
}

}  // namespace

Kernel<StagingArgs> staging_kernel(DType x_type) {
  return x_type == DType::kFloat32 ? stage_rows<float> : stage_rows<uint16_t>;
}

}  // namespace qk::cuda
