#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/finishing.h"
#include "kernels/grid_stride.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda {
namespace {

__device__ void finish_element(const FinishingArgs &args, uint32_t row, uint32_t within,
                               float sum) {
  const int64_t column = args.column_map != nullptr ? args.column_map[within] : int64_t{within};
  if (column != kPadding) {
    write_element(args.epilogue, row, column,
                  args.gains != nullptr ? sum / args.gains[within] : sum);
  }
}

__device__ float4 add_up(const float *splits, int count, int64_t stride) {
  constexpr int kInFlight = 8;
  float4 sums = {};
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    float4 values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      values[i] = first + i < count
                      ? *reinterpret_cast<const float4 *>(splits + (first + i) * stride)
                      : float4{};
    }
#pragma unroll
    for (const float4 &value : values) {
      sums = plus(sums, value);
    }
  }
  return sums;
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
    const float *splits = static_cast<const float *>(args.sums.data) + args.sums.index(row, first);
    float4 sums = add_up(splits, args.splits, args.split_stride);
    // Most calls are over in a microsecond, so short code matters more than unrolled.
#pragma unroll 1
    for (uint32_t within = first; within < min(first + kFinishedColumns, columns); ++within) {
      finish_element(args, row, within, sums.x);
      sums = {sums.y, sums.z, sums.w, 0};
    }
  });
}

}  // namespace

Kernel<FinishingArgs> finishing_kernel() { return finish; }

}  // namespace qk::cuda
