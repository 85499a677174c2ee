#include "kernels/grid_stride.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/staging.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {
namespace {

__global__ void stage_rows(const __grid_constant__ StagingArgs args) {
  allow_next_kernel();  // the product can fetch its first weights meanwhile
  wait_for_previous_kernel();
  const int64_t row_pieces = args.staged.row_stride / kStagedColumns;
  for_each_index(args.staged.rows * row_pieces, [&](int64_t piece) {
    const auto *row =
        static_cast<const uint16_t *>(args.x.data) + args.x.index(piece / row_pieces, 0);
    const auto first = static_cast<int>(piece % row_pieces * kStagedColumns);
    int columns[kStagedColumns];
#pragma unroll
    for (int i = 0; i < kStagedColumns; ++i) {
      columns[i] = first + i < args.staged.columns ? first + i : kPadding;
      if (args.column_map != nullptr && columns[i] != kPadding) {
        columns[i] = args.column_map[columns[i]];
      }
    }
    uint16_t values[kStagedColumns];
#pragma unroll
    for (int i = 0; i < kStagedColumns; ++i) {
      values[i] = columns[i] == kPadding ? 0 : row[columns[i]];
    }
    static_cast<uint4 *>(args.staged.data)[piece] = bit_cast<uint4>(values);
  });
}

}  // namespace

Kernel<StagingArgs> staging_kernel() { return stage_rows; }

}  // namespace qk::cuda
