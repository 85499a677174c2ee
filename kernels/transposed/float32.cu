// The transposed product for float32. Its scales vary along the sum, so they must multiply the
// weights, and 16 bits would not hold those. It does without the tensor cores.

#include "kernels/run_weights.cuh"
#include "kernels/transposed/launch.h"

namespace qk::cuda::transposed {
namespace {

template <typename Codec>
__global__ void __launch_bounds__(kRunThreads) multiply(const __grid_constant__ FloatArgs args) {
  const RunPlace place;
  const int64_t first_row = int64_t{blockIdx.z} * kFloatRows;
  const int rows = min(static_cast<int>(args.x.rows - first_row), kFloatRows);
  const float *x = static_cast<const float *>(args.x.data) + args.x.index(first_row, 0);

  float sums[kFloatRows][kRun] = {};
  for (uint32_t strip = blockIdx.y; strip * kStripRows < args.x.columns; strip += gridDim.y) {
    const RunWeights<Codec> weights(args.layout, args.payload, strip, blockIdx.x, place);
#pragma unroll
    for (int i = 0; i < 2 * kFloatRows; ++i) {
      const int row = i / 2;
      const uint32_t column = strip * kStripRows + place.even_row + i % 2;
      if (row < rows && column < args.x.columns) {
        const float input = x[row * args.x.row_stride + column];
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          sums[row][j] = fmaf(input, weights.rows[i % 2][j], sums[row][j]);
        }
      }
    }
  }

  __shared__ float shared[kFloatRows][kStripRows / 2][kTileColumns];
#pragma unroll
  for (int i = 0; i < kFloatRows * kRun; ++i) {
    shared[i / kRun][place.even_row / 2][place.run * kRun + i % kRun] = sums[i / kRun][i % kRun];
  }
  __syncthreads();
  static_assert(kRunThreads == kTileColumns);
  const uint32_t column = blockIdx.x * kTileColumns + threadIdx.x;
  for (int row = 0; row < rows && column < args.out.columns; ++row) {
    float total = 0;
    for (const auto &part : shared[row]) {
      total += part[threadIdx.x];
    }
    args.out.store(blockIdx.y * args.out.rows + first_row + row, column, total);
  }
}

}  // namespace

Kernel<FloatArgs> float_kernel(Codec codec) {
  return with_codec(codec, []<typename Type>(Type) -> Kernel<FloatArgs> { return multiply<Type>; });
}

}  // namespace qk::cuda::transposed
