// Runs of eight neighbouring columns, between global memory and float32 registers.
#pragma once

#include "kernels/codecs.cuh"
#include "kernels/hadamard/launch.h"

namespace qk::cuda::transform {

struct Run {
  float at[kRun];

  __device__ void multiply(const Run &factors) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      at[i] *= factors.at[i];
    }
  }

  __device__ void add(const Run &terms, float factor = 1) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      at[i] = fmaf(terms.at[i], factor, at[i]);
    }
  }
};

struct Quads {
  float4 low;
  float4 high;
};

__device__ __forceinline__ Matrix as_row(const float *vector) {
  return {const_cast<float *>(vector), DType::kFloat32};
}

__device__ __forceinline__ Run widen_run(const uint4 &pairs, DType type) {
  const float2 values[] = {widen(pairs.x, type), widen(pairs.y, type), widen(pairs.z, type),
                           widen(pairs.w, type)};
  return bit_cast<Run>(values);
}

template <typename Half>
__device__ __forceinline__ uint4 narrow_run(const Run &run) {
  return {narrow<Half>(run.at[0], run.at[1]), narrow<Half>(run.at[2], run.at[3]),
          narrow<Half>(run.at[4], run.at[5]), narrow<Half>(run.at[6], run.at[7])};
}

// Whole, aligned runs. x is fetched and widened apart, so that more loads fit in registers.
template <DType kXType>
struct AlignedRuns {
  using Fetched = std::conditional_t<kXType == DType::kFloat32, Quads, uint4>;

  template <typename Vector>
  static __device__ Vector &run_at(const Matrix &matrix, int64_t row, int column) {
    char *first =
        static_cast<char *>(matrix.data) + row * matrix.row_stride * (sizeof(Vector) / kRun);
    return reinterpret_cast<Vector *>(first)[static_cast<unsigned>(column) / kRun];
  }

  static __device__ Fetched fetch(const Matrix &x, int64_t row, int column, int /*count*/) {
    return run_at<Fetched>(x, row, column);
  }

  static __device__ Run widened(const Fetched &fetched) {
    if constexpr (kXType == DType::kFloat32) {
      return bit_cast<Run>(fetched);
    } else {
      return widen_run(fetched, kXType);
    }
  }

  static __device__ Run read(const Matrix &matrix, int64_t row, int column, int /*count*/) {
    if (matrix.type == DType::kFloat32) {
      const Quads quads = run_at<Quads>(matrix, row, column);
      return bit_cast<Run>(quads);
    }
    const uint4 pairs = run_at<uint4>(matrix, row, column);
    return widen_run(pairs, matrix.type);
  }

  static __device__ void write(const Matrix &y, int64_t row, int column, int /*count*/,
                               const Run &run) {
    if (y.type == DType::kFloat32) {
      run_at<Quads>(y, row, column) = bit_cast<Quads>(run);
    } else if (y.type == DType::kFloat16) {
      run_at<uint4>(y, row, column) = narrow_run<__half>(run);
    } else {
      run_at<uint4>(y, row, column) = narrow_run<__nv_bfloat16>(run);
    }
  }
};

// Any strides, an element at a time. Only a run's first `count` columns exist; the rest read as 0.
struct LooseRuns {
  using Fetched = Run;

  static __device__ Run read(const Matrix &matrix, int64_t row, int column, int count) {
    Run run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) {
        run.at[i] = matrix.load(row, column + i);
      }
    }
    return run;
  }

  static __device__ Run fetch(const Matrix &x, int64_t row, int column, int count) {
    return read(x, row, column, count);
  }

  static __device__ Run widened(const Run &fetched) { return fetched; }

  static __device__ void write(const Matrix &y, int64_t row, int column, int count,
                               const Run &run) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) {
        y.store(row, column + i, run.at[i]);
      }
    }
  }
};

}  // namespace qk::cuda::transform
