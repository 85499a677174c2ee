// The transposed product for float32 x, or for scales too far apart for float16. Its scales vary
// along the sum, so they must multiply the weights, and 16 bits would not hold those. It does
// without the tensor cores.
#pragma once

#include "kernels/formats/run_weights.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/transposed/launch.h"

namespace qk::cuda::transposed {

// One band's operands in shared memory.
template <int kBits>
struct alignas(128) FloatStage {
  uint8_t codes[kBandStrips][tile_bytes(kBits)];
  uint8_t records[kBandStrips * max_record_bytes(ScaleMode::kGeneral)];
  float x[kFloatRows][kBandRows];

  // By the whole CTA. Columns of x past its edge become zeros.
  __device__ void start_copies(const FloatArgs &args, const Matrix &cta_x, int band) {
    const TileLayout &layout = args.layout;
    const int64_t strip = int64_t{band} * kBandStrips;
    const auto thread = static_cast<int>(threadIdx.x);
    copy_async(codes[0], args.payload + layout.codes_at(strip, blockIdx.x), sizeof codes, thread,
               kRunThreads);
    copy_async(records, args.payload + layout.record_at(strip, blockIdx.x),
               kBandStrips * layout.record_bytes, thread, kRunThreads);
    const int column = band * kBandRows + thread % kBandRows;
    for (int row = thread / kBandRows; row < cta_x.rows; row += kRunThreads / kBandRows) {
      const bool inside = column < cta_x.columns;
      float *to = &x[row][thread % kBandRows];
      if (cta_x.type != DType::kFloat32) {
        *to = inside ? cta_x.load(row, column) : 0;
        continue;
      }
      copy4_async_or_zero(
          to, static_cast<const float *>(cta_x.data) + cta_x.index(row, inside ? column : 0),
          inside);
    }
    commit_copies();
  }
};

template <typename Format>
__global__ void __launch_bounds__(kRunThreads)
    multiply_float32(const __grid_constant__ FloatArgs args) {
  using Stage = FloatStage<Format::kTraits.bits>;
  __shared__ union {
    Stage stages[2];
    float sums[kFloatRows][kStripRows / 2][kTileColumns];
  } shared;
  const TileLayout &layout = args.layout;
  const RunPlace place;
  const LanePlaces places(layout, place.even_row / 2);
  const int64_t first_row = int64_t{blockIdx.z} * kFloatRows;
  const int rows = min(static_cast<int>(args.x.rows - first_row), kFloatRows);
  const Matrix x{
      static_cast<char *>(args.x.data) + args.x.index(first_row, 0) * size_of(args.x.type),
      args.x.type, rows, args.x.columns, args.x.row_stride};
  const auto begin = static_cast<int>(layout.bands * blockIdx.y / gridDim.y);
  const auto end = static_cast<int>(layout.bands * (blockIdx.y + 1) / gridDim.y);

  float sums[kFloatRows][kRun] = {};
  shared.stages[begin & 1].start_copies(args, x, begin);
  for (int band = begin; band < end; ++band) {
    wait_for_copies<0>();
    __syncthreads();
    if (band + 1 < end) {
      shared.stages[(band + 1) & 1].start_copies(args, x, band + 1);
    }
    const Stage &stage = shared.stages[band & 1];
#pragma unroll 1
    for (int strip = 0; strip < kBandStrips; ++strip) {
      const int even_row = band * kBandRows + strip * kStripRows + place.even_row;
      const RunWeights<Format> weights(stage.codes[strip],
                                       stage.records + strip * layout.record_bytes, place, places,
                                       row_factors<Format>(layout, args.payload, even_row));
#pragma unroll
      for (int row = 0; row < kFloatRows; ++row) {
        if (row == rows) {
          break;
        }
        const float *inputs = &stage.x[row][strip * kStripRows + place.even_row];
#pragma unroll
        for (int i = 0; i < 2 * kRun; ++i) {
          sums[row][i % kRun] =
              fmaf(inputs[i / kRun], weights.rows[i / kRun][i % kRun], sums[row][i % kRun]);
        }
      }
    }
  }

  __syncthreads();
#pragma unroll
  for (int i = 0; i < kFloatRows * kRun; ++i) {
    shared.sums[i / kRun][place.even_row / 2][place.run * kRun + i % kRun] =
        sums[i / kRun][i % kRun];
  }
  __syncthreads();
  static_assert(kRunThreads == kTileColumns);
  const uint32_t column = blockIdx.x * kTileColumns + threadIdx.x;
  for (int row = 0; row < rows && column < args.out.columns; ++row) {
    float total = 0;
    for (const auto &part : shared.sums[row]) {
      total += part[threadIdx.x];
    }
    write_element({args.out}, blockIdx.y * args.out.rows + first_row + row, column, total);
  }
}

}  // namespace qk::cuda::transposed
