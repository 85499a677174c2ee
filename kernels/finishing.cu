#include "kernels/finishing.h"
#include "kernels/grid_stride.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/spans.h"

namespace qk::cuda {
namespace {

__device__ void finish_element(const FinishingArgs &args, uint32_t row, uint32_t within,
                               float sum) {
  const Product &product = args.product;
  const int64_t column =
      args.column_map != nullptr ? args.column_map[within] : args.first_column + within;
  if (column == kPadding) {
    return;
  }
  if (args.with_gains) {
    sum /= row_gain(product.layout, product.payload, column);
  }
  if (product.bias.data != nullptr) {
    sum += product.bias.load(0, column);
  }
  if (product.addend.data != nullptr) {
    sum += product.addend.load(row, column);
  }
  product.y.store(row, column, sum);
}

__global__ void finish(const __grid_constant__ FinishingArgs args) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const auto columns = static_cast<uint32_t>(args.sums.columns);
  const auto row_items = static_cast<uint32_t>(ceil_div(columns, kFinishedColumns));
  for_each_index(args.sums.rows * row_items, [&](int64_t index) {
    // A workspace has far fewer than 2^32 elements.
    const uint32_t row = static_cast<uint32_t>(index) / row_items;
    const uint32_t first = static_cast<uint32_t>(index) % row_items * kFinishedColumns;
    const float *terms = static_cast<const float *>(args.sums.data) + args.sums.index(row, first);
    float sums[kFinishedColumns] = {};
#pragma unroll 4
    for (int term = 0; term < args.terms; ++term) {
      const float4 values = *reinterpret_cast<const float4 *>(terms + term * args.term_stride);
      sums[0] += values.x;
      sums[1] += values.y;
      sums[2] += values.z;
      sums[3] += values.w;
    }
#pragma unroll
    for (int i = 0; i < kFinishedColumns; ++i) {
      if (first + i < columns) {
        finish_element(args, row, first + i, sums[i]);
      }
    }
  });
}

}  // namespace

Kernel<FinishingArgs> finishing_kernel() { return finish; }

}  // namespace qk::cuda
