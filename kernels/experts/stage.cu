// Rows for a grouped product, from any x or h: misaligned, float32, weighted, or in the activation
// order of each row's own expert.

#include "kernels/experts/launch.h"
#include "kernels/gemm/product.h"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda::experts {
namespace {

__device__ void write_piece(const Matrix &staged, int64_t row, int column, const uint4 &piece) {
  *reinterpret_cast<uint4 *>(static_cast<uint16_t *>(staged.data) + staged.index(row, column)) =
      piece;
}

__global__ void __launch_bounds__(kRowThreads) stage(const __grid_constant__ StageArgs args) {
  wait_for_previous_kernel();
  allow_next_kernel();
  const auto choice = static_cast<int>(blockIdx.x);
  const auto first = static_cast<int>(blockIdx.y * kRowThreads + threadIdx.x) * kThreadColumns;
  const int row = args.rows.at(args.routing, choice);
  if (row == kSkipped || first >= args.staged.columns) {
    return;
  }
  const int from = args.top_k == 0 ? row : choice / args.top_k;
  const float factor = args.factors.data == nullptr ? 1 : args.factors.load(choice, 0);
  const int32_t *map = args.column_map == nullptr
                           ? nullptr
                           : args.column_map + args.routing.expert_of(choice) * args.map_stride;
  float values[kThreadColumns];
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) {
    const int place = first + i;
    const int column =
        place >= args.staged.columns ? kPadding : (map == nullptr ? place : map[place]);
    values[i] = column == kPadding ? 0 : factor * args.from.load(from, column);
  }
  if (args.from.type != DType::kFloat32) {
    write_piece(args.staged, row, first,
                args.from.type == DType::kFloat16 ? narrow_run<__half>(values)
                                                  : narrow_run<__nv_bfloat16>(values));
    return;
  }
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
    uint16_t tops[kThreadColumns];
#pragma unroll
    for (int i = 0; i < kThreadColumns; ++i) {
      tops[i] = take_term(values[i]);
    }
    write_piece(args.staged, row * kTermRows + term, first, bit_cast<uint4>(tops));
  }
}

}  // namespace

Kernel<StageArgs> stage_kernel() { return stage; }

}  // namespace qk::cuda::experts
