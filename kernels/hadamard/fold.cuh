// A CTA's fold in shared memory, and the Walsh-Hadamard transforms of its stretches.
#pragma once

#include "kernels/hadamard/runs.cuh"

namespace qk::cuda::transform {

// One level for each doubling of `count` values that lie `stride` floats apart.
template <int kCount, int kStride>
__device__ __forceinline__ void butterflies(float (&values)[kCount * kStride]) {
#pragma unroll
  for (int distance = kStride; distance < kCount * kStride; distance *= 2) {
#pragma unroll
    for (int low = 0; low < kCount * kStride; ++low) {
      if ((low & distance) == 0) {
        const float sum = values[low] + values[low + distance];
        values[low + distance] = values[low] - values[low + distance];
        values[low] = sum;
      }
    }
  }
}

// The levels within a line, which four neighbouring lanes hold. The whole warp calls this.
__device__ __forceinline__ void transform_line(Run &run) {
  butterflies<kRun, 1>(run.at);
#pragma unroll
  for (int distance = 1; distance < kLine / kRun; distance *= 2) {
    const float sign = (threadIdx.x & distance) != 0 ? -1.0F : 1.0F;
#pragma unroll
    for (float &value : run.at) {
      value = fmaf(value, sign, __shfl_xor_sync(~0U, value, distance));
    }
  }
}

class Fold {
 public:
  __device__ Fold(const Split &split, void *memory)
      : split_(split), quads_(static_cast<float4 *>(memory)) {}

  // In every other line the quads of a run change places, so that eight lanes, each with a run,
  // reach all the banks.
  [[nodiscard]] __device__ float4 *quad(unsigned piece, unsigned index) const {
    return quads_ + piece * pitch() + (index ^ (index >> 3 & 1));
  }

  [[nodiscard]] __device__ unsigned pitch() const { return split_.pitch / 4; }

  [[nodiscard]] __device__ Run read(unsigned piece, unsigned at) const {
    return bit_cast<Run>(Quads{*quad(piece, at / 4), *quad(piece, at / 4 + 1)});
  }

  __device__ void write(unsigned piece, unsigned at, const Run &run) const {
    const auto quads = bit_cast<Quads>(run);
    *quad(piece, at / 4) = quads.low;
    *quad(piece, at / 4 + 1) = quads.high;
  }

  // The levels between lines, in as few passes as registers allow: shared memory's bandwidth is the
  // kernel's limit. It begins and ends with a barrier.
  __device__ void transform_stretches() const {
    __syncthreads();
#pragma unroll 1
    for (unsigned level = kLineShift; level < split_.padded_shift;) {
      const unsigned left = split_.padded_shift - level;
      if (left == 1) {
        pass<1, float4>(level);
      } else if (left == 2) {
        pass<2, float4>(level);
      } else if (left == 4 || left > 6) {
        pass<4, float2>(level);
      } else {
        pass<3, float4>(level);
      }
    }
  }

 private:
  template <int kLevels, typename Vector>
  __device__ void pass(unsigned &level) const {
    constexpr int kCount = 1 << kLevels;
    constexpr int kFloats = sizeof(Vector) / sizeof(float);
    const unsigned stride = 1 << level;
    const unsigned piece_shift = split_.padded_shift - kLevels;
#pragma unroll 1
    for (unsigned task = threadIdx.x * kFloats; task < split_.order << piece_shift;
         task += blockDim.x * kFloats) {
      const unsigned piece = task >> piece_shift;
      const unsigned place = task - (piece << piece_shift);
      const unsigned first = (place & -stride) * kCount + (place & (stride - 1));
      const auto vector = [&](int i) -> Vector & {
        auto *start = reinterpret_cast<float *>(quad(piece, (first + i % 2 * stride) / 4));
        return *reinterpret_cast<Vector *>(start + place % 4 + (i - i % 2) * stride);
      };
      Vector vectors[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        vectors[i] = vector(i);
      }
      float values[kCount * kFloats];
      memcpy(values, vectors, sizeof values);
      butterflies<kCount, kFloats>(values);
      memcpy(vectors, values, sizeof values);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        vector(i) = vectors[i];
      }
    }
    __syncthreads();
    level += kLevels;
  }

  const Split &split_;
  float4 *quads_;
};

}  // namespace qk::cuda::transform
