// Runs of eight neighbouring columns, between global memory and float32 registers.
#pragma once

#include "kernels/hadamard/launch.h"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda::transform {

struct Run {
  float at[kRun];

  __device__ void multiply(const Run &factors) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      at[i] *= factors.at[i];
    }
  }

  __device__ void multiply(float factor) {
#pragma unroll
    for (float &value : at) {
      value *= factor;
    }
  }

  __device__ void add(const Run &terms, float factor = 1) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      at[i] = fmaf(terms.at[i], factor, at[i]);
    }
  }
};

// Where a run lies in a CTA's fold, or in its part of y.
struct Place {
  unsigned piece;
  unsigned at;

  [[nodiscard]] __device__ unsigned column(const Split &split, unsigned part) const {
    return (piece * split.parts + part) * split.width + at;
  }
  // Of its columns that exist; this may be negative, or more than a run.
  [[nodiscard]] __device__ int count(const Split &split) const {
    return static_cast<int>(split.width - at);
  }
};

struct Quads {
  float4 low;
  float4 high;
};

// One row of an operand, which may be absent.
struct Row {
  char *data;
  DType type;
  int64_t stride;

  __device__ Row(const Matrix &matrix, unsigned row)
      : data(static_cast<char *>(matrix.data) +
             row * matrix.row_stride * (matrix.type == DType::kFloat32 ? 4 : 2)),
        type(matrix.type),
        stride(matrix.column_stride) {}

  __device__ Row(const float *vector)
      : data(reinterpret_cast<char *>(const_cast<float *>(vector))),
        type(DType::kFloat32),
        stride(1) {}

  template <typename Vector>
  [[nodiscard]] __device__ Vector &run(unsigned column) const {
    return reinterpret_cast<Vector *>(data)[column / kRun];
  }
};

__device__ __forceinline__ Run widen_run(const uint4 &pairs, DType type) {
  const float2 values[] = {widen(pairs.x, type), widen(pairs.y, type), widen(pairs.z, type),
                           widen(pairs.w, type)};
  return bit_cast<Run>(values);
}

// Whole, aligned runs. x is fetched and widened apart, so that more loads fit in registers.
template <DType kXType>
struct AlignedRuns {
  using Fetched = std::conditional_t<kXType == DType::kFloat32, Quads, uint4>;

  static __device__ Fetched fetch(const Row &x, unsigned column, int /*count*/) {
    return x.run<Fetched>(column);
  }

  static __device__ Run widened(const Fetched &fetched) {
    if constexpr (kXType == DType::kFloat32) {
      return bit_cast<Run>(fetched);
    } else {
      return widen_run(fetched, kXType);
    }
  }

  static __device__ Run read(const Row &row, unsigned column, int /*count*/) {
    if (row.type == DType::kFloat32) {
      const Quads quads = row.run<Quads>(column);
      return bit_cast<Run>(quads);
    }
    const uint4 pairs = row.run<uint4>(column);
    return widen_run(pairs, row.type);
  }

  static __device__ void write(const Row &y, unsigned column, int /*count*/, const Run &run) {
    if (y.type == DType::kFloat32) {
      y.run<Quads>(column) = bit_cast<Quads>(run);
    } else {
      y.run<uint4>(column) = y.type == DType::kFloat16 ? narrow_run<__half>(run.at)
                                                       : narrow_run<__nv_bfloat16>(run.at);
    }
  }
};

// Any strides, an element at a time. Only a run's first `count` columns exist; the rest read as 0.
struct LooseRuns {
  using Fetched = Run;

  static __device__ __noinline__ Run read(Row row, unsigned column, int count) {
    Run run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) {
        run.at[i] = load_float(row.data, row.type, (column + i) * row.stride);
      }
    }
    return run;
  }

  static __device__ Run fetch(const Row &x, unsigned column, int count) {
    return read(x, column, count);
  }

  static __device__ Run widened(const Run &fetched) { return fetched; }

  static __device__ __noinline__ void write(Row y, unsigned column, int count, Run run) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) {
        store_float(y.data, y.type, (column + i) * y.stride, run.at[i]);
      }
    }
  }
};

}  // namespace qk::cuda::transform
