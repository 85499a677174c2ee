// A block's fold in shared memory, and the Walsh-Hadamard transforms of its stretches.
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
    const float sign = (threadIdx.x & distance) != 0 ? -1 : 1;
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
  [[nodiscard]] __device__ float4 &quad(int piece, int index) const {
    return quads_[piece * (split_.pitch() / 4) + (index ^ (index >> 3 & 1))];
  }

  [[nodiscard]] __device__ Run read(int piece, int at) const {
    return bit_cast<Run>(Quads{quad(piece, at / 4), quad(piece, at / 4 + 1)});
  }

  __device__ void write(int piece, int at, const Run &run) const {
    const auto quads = bit_cast<Quads>(run);
    quad(piece, at / 4) = quads.low;
    quad(piece, at / 4 + 1) = quads.high;
  }

  // The levels between lines, three at a time. It begins and ends with a barrier.
  __device__ void transform_stretches() const {
    __syncthreads();
#pragma unroll 1
    for (int level = kLineShift; level < split_.padded_shift; level += 3) {
      const int left = split_.padded_shift - level;
      if (left >= 3) {
        pass<3>(level);
      } else if (left == 2) {
        pass<2>(level);
      } else {
        pass<1>(level);
      }
      __syncthreads();
    }
  }

 private:
  template <int kLevels>
  __device__ void pass(int first_level) const {
    constexpr int kCount = 1 << kLevels;
    const int stride = 1 << (first_level - 2);  // in quads
    const int piece_shift = split_.padded_shift - 2 - kLevels;
#pragma unroll 1
    for (int task = threadIdx.x; task < split_.order << piece_shift; task += blockDim.x) {
      const int piece = task >> piece_shift;
      const int place = task - (piece << piece_shift);
      const int first = (place & -stride) * kCount + (place & (stride - 1));
      float values[kCount * 4];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float4 loaded = quad(piece, first + i * stride);
        memcpy(values + 4 * i, &loaded, sizeof loaded);
      }
      butterflies<kCount, 4>(values);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        quad(piece, first + i * stride) = {values[4 * i], values[4 * i + 1], values[4 * i + 2],
                                           values[4 * i + 3]};
      }
    }
  }

  const Split &split_;
  float4 *quads_;
};

}  // namespace qk::cuda::transform
