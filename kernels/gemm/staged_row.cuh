// A row of x as a product is to see it: in stored columns, and after any norm.
#pragma once

#include "kernels/gemm/norm.cuh"
#include "kernels/gemm/staging.h"
#include "kernels/ptx/prefetch.cuh"
#include "lib/core/weight_format.h"

namespace qk::cuda {

// The columns of x for one piece of a staged row.
struct Columns {
  int of[kStagedColumns];
};

__device__ __forceinline__ Columns neighbours(int first, int64_t end) {
  Columns columns{};
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    columns.of[i] = first + i < end ? first + i : kPadding;
  }
  return columns;
}

__device__ __forceinline__ Columns columns_from(const StagingArgs &args, int first) {
  if (args.column_map != nullptr && first < args.staged.columns) {
    const auto *fours = reinterpret_cast<const int4 *>(args.column_map + first);
    const int4 both[] = {fours[0], fours[1]};
    return bit_cast<Columns>(both);
  }
  return neighbours(first, args.staged.columns);
}

// Zeros where there is no column.
inline __device__ __noinline__ FloatRun gather_run(const void *row, DType type, Columns columns) {
  FloatRun run{};
#pragma unroll
  for (int i = 0; i < kStagedColumns; ++i) {
    const float value = load_float(row, type, max(columns.of[i], 0));
    run.values[i] = columns.of[i] == kPadding ? 0 : value;
  }
  return run;
}

// By a CTA, before its wait.
__device__ __forceinline__ void prefetch_gain(const RowArgs &args) {
  const auto *gain = static_cast<const uint8_t *>(args.norm.gain);
  for (uint32_t column = threadIdx.x * kStagedColumns;
       gain != nullptr && column < args.staging.x.columns; column += blockDim.x * kStagedColumns) {
    prefetch_to_l2(gain + column * args.norm.gain_size);
  }
}

class StagedRow {
 public:
  // By a whole CTA. The order of a norm's sum depends only on its number of threads.
  __device__ StagedRow(const RowArgs &args, int64_t row)
      : args_(args),
        size_(x().type == DType::kFloat32 ? 4 : 2),
        first_(static_cast<const uint8_t *>(x().data) + row * x().row_stride * size_),
        factor_(args.norm.is_present() ? find_factor() : 1) {}

  // From a stored column, with a norm.
  [[nodiscard]] __device__ FloatRun run_at(int column) const {
    const Norm &norm = args_.norm;
    const auto *gain = static_cast<const uint8_t *>(norm.gain);
    if (lies_in_runs()) {
      return normalized(load_run(first_ + column * size_, x().type), factor_,
                        load_run(gain + column * norm.gain_size, norm.gain_type));
    }
    const Columns columns = columns_from(args_.staging, column);
    return normalized(gather_run(first_, x().type, columns), factor_,
                      gather_run(gain, norm.gain_type, columns));
  }

  // The same for 16-bit x, in its type, with or without a norm.
  [[nodiscard]] __device__ uint4 piece_at(int column) const {
    const FloatRun run = args_.norm.is_present()
                             ? run_at(column)
                             : gather_run(first_, x().type, columns_from(args_.staging, column));
    return x().type == DType::kFloat16 ? narrow_run<__half>(run.values)
                                       : narrow_run<__nv_bfloat16>(run.values);
  }

  // Null unless those pieces are the row's own.
  [[nodiscard]] __device__ const uint4 *pieces() const {
    return lies_in_runs() && !args_.norm.is_present() ? reinterpret_cast<const uint4 *>(first_)
                                                      : nullptr;
  }

 private:
  [[nodiscard]] __device__ const Matrix &x() const { return args_.staging.x; }
  [[nodiscard]] __device__ bool lies_in_runs() const {
    return args_.in_runs && args_.staging.column_map == nullptr;
  }

  [[nodiscard]] __device__ float find_factor() const {
    __shared__ float sums[kWarpSize];
    const auto own_run = [this](int run) {
      const int column = run * kStagedColumns;
      return args_.in_runs ? load_run(first_ + column * size_, x().type)
                           : gather_run(first_, x().type, neighbours(column, x().columns));
    };
    const auto runs = static_cast<int>(ceil_div(x().columns, kStagedColumns));
    float sum = 0;
    for (auto run = static_cast<int>(threadIdx.x); run < runs;
         run += static_cast<int>(blockDim.x)) {
      sum += sum_of_squares(own_run(run));
    }
    sum = sum_over_warp(sum);
    const uint32_t lane = threadIdx.x % kWarpSize;
    if (lane == 0) {
      sums[threadIdx.x / kWarpSize] = sum;
    }
    __syncthreads();
    return norm_factor(args_.norm, sum_over_warp(lane * kWarpSize < blockDim.x ? sums[lane] : 0),
                       runs, own_run);
  }

  const RowArgs &args_;
  int size_;
  const uint8_t *first_;
  float factor_;
};

}  // namespace qk::cuda
