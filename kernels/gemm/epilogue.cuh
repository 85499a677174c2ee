// The one writer of y.
#pragma once

#include "kernels/gemm/product.h"
#include "kernels/ptx/pair.cuh"
#include "kernels/ptx/predicated.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda {

// Two elements of a row, of any type, from `column` and the one `second` further on.
__device__ __forceinline__ float2 load_elements(const Matrix &matrix, int64_t row, int64_t column,
                                                int second) {
  const int64_t index = row * matrix.row_stride + column;
  if (matrix.type == DType::kFloat32) {
    const float *at = static_cast<const float *>(matrix.data) + index;
    return {at[0], at[second]};
  }
  const uint16_t *at = static_cast<const uint16_t *>(matrix.data) + index;
  return widen(at[0] | Pair{at[second]} << 16, matrix.type);
}

// Likewise, for values that include their bias. With a `second` of 0, the first overwrites it.
__device__ __forceinline__ void write_elements(const Epilogue &epilogue, int64_t row,
                                               int64_t column, int second, float2 values) {
  if (epilogue.addend.data != nullptr) {
    values = plus(values, load_elements(epilogue.addend, row, column, second));
  }
  const Matrix &y = epilogue.y;
  const int64_t index = row * y.row_stride + column;
  if (y.type == DType::kFloat32) {
    float *at = static_cast<float *>(y.data) + index;
    at[second] = values.y;
    at[0] = values.x;
  } else {
    const Pair pair = y.type == DType::kFloat16 ? narrow<__half>(values.x, values.y)
                                                : narrow<__nv_bfloat16>(values.x, values.y);
    uint16_t *at = static_cast<uint16_t *>(y.data) + index;
    at[second] = static_cast<uint16_t>(pair >> 16);
    at[0] = static_cast<uint16_t>(pair);
  }
}

// For kernels that finish one accumulator at a time.
__device__ __forceinline__ void write_element(const Epilogue &epilogue, int64_t row, int64_t column,
                                              float accumulator) {
  if (epilogue.bias.data != nullptr) {
    accumulator += load_elements(epilogue.bias, 0, column, 0).x;
  }
  write_elements(epilogue, row, column, 0, {accumulator, 0});
}

// By a whole warp, as it starts on a strip, so that the addend is in L2 by its end.
__device__ __forceinline__ void prefetch_addend(const Epilogue &epilogue, int strip, int first_row,
                                                int rows, int lane) {
  const Matrix &addend = epilogue.addend;
  if (addend.data != nullptr && epilogue.output == Output::kPairs &&
      strip * kStripRows < addend.columns) {
#pragma unroll 1
    for (int row = lane; row < rows; row += kWarpSize) {
      prefetch_to_l2(static_cast<const uint16_t *>(addend.data) + strip * kStripRows +
                     (first_row + row) * addend.row_stride);
    }
  }
}

// A lane's part of y for one strip of W and some patches: two neighbouring columns, and two rows of
// each patch.
template <typename Half>
class LaneOutput {
 public:
  struct Addends {
    Pair rows[2];
  };

  __device__ LaneOutput(const Epilogue &epilogue, int strip, int first_row, int rows, int lane)
      : epilogue_(epilogue),
        column_(strip * kStripRows + 2 * (lane / 4)),
        first_row_(first_row + 2 * (lane % 4)),
        rows_(column_ < epilogue.y.columns ? rows - 2 * (lane % 4) : 0) {
    if (epilogue.output == Output::kFromTerms) {
      first_row_ /= kTermRows;
      rows_ = lane % 4 == 0 ? (rows_ + kTermRows - 1) / kTermRows : 0;
    }
    if (epilogue.bias.data != nullptr && rows_ > 0) {
      bias_ = load_elements(epilogue.bias, 0, column_, second());
    }
  }

  [[nodiscard]] __device__ bool is_empty() const { return rows_ <= 0; }

  // Starts to load those that write() does not load for itself. Since y may be the addend, no load
  // would otherwise start before the store ahead of it.
  [[nodiscard]] __device__ Addends load_addends(int patch) const {
    const bool wanted = epilogue_.addend.data != nullptr && epilogue_.output == Output::kPairs;
    const int row = patch * kPatchXRows;
    return {load_or_zero(wanted && row < rows_, half_at(epilogue_.addend, row)),
            load_or_zero(wanted && row + 1 < rows_, half_at(epilogue_.addend, row + 1))};
  }

  __device__ void write(int patch, const float4 &accumulators, const Addends &addends) const {
    if (epilogue_.output == Output::kPairs) {
      write_pairs(patch, with_addends(with_bias(accumulators), addends));
    } else {
      write_general(patch, accumulators);
    }
  }

  // By the whole warp. patch_at(i) gives its accumulators of patch i, from registers.
  template <int kPatches, typename PatchAt>
  __device__ void write_all(PatchAt patch_at) const {
    float4 patches[kPatches];
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      patches[patch] = patch_at(patch);
    }
    if (epilogue_.output == Output::kPairs && epilogue_.addend.data != nullptr) {
      write_with_addends(patches);
    } else if (epilogue_.output == Output::kPairs) {
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) {
        write_pairs(patch, with_bias(patches[patch]));
      }
    } else {
      // The other cases are too long to repeat for each patch, so these go through local memory.
      float4 spilled[kPatches];
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) {
        spilled[patch] = patches[patch];
      }
#pragma unroll 1
      for (int patch = 0; patch < kPatches; ++patch) {
        epilogue_.output == Output::kHalves ? write_halves(patch, with_bias(spilled[patch]))
                                            : write_general(patch, spilled[patch]);
      }
    }
  }

 private:
  [[nodiscard]] __device__ int second() const { return column_ + 1 < epilogue_.y.columns ? 1 : 0; }

  [[nodiscard]] __device__ Half *half_at(const Matrix &matrix, int row) const {
    return static_cast<Half *>(matrix.data) + first_row_ * matrix.row_stride + column_ +
           row * matrix.row_stride;
  }

  [[nodiscard]] __device__ float4 with_bias(const float4 &values) const {
    return {values.x + bias_.x, values.y + bias_.x, values.z + bias_.y, values.w + bias_.y};
  }

  static __device__ float4 with_addends(const float4 &values, const Addends &addends) {
    const float2 first = widen(addends.rows[0], kTypeOf<Half>);
    const float2 next = widen(addends.rows[1], kTypeOf<Half>);
    return {values.x + first.x, values.y + next.x, values.z + first.y, values.w + next.y};
  }

  // Each patch that is written frees the registers for the addends of two more.
  template <int kPatches>
  __device__ void write_with_addends(const float4 (&patches)[kPatches]) const {
    constexpr int kFirstLoads = 6;
    Addends addends[kPatches];
    int loaded = 0;
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
#pragma unroll
      for (; loaded < min(kFirstLoads + 2 * patch, kPatches); ++loaded) {
        addends[loaded] = load_addends(loaded);
      }
      write_pairs(patch, with_addends(with_bias(patches[patch]), addends[patch]));
    }
  }

  __device__ void write_pairs(int patch, const float4 &y) const {
    const int row = patch * kPatchXRows;
    store_if(row < rows_, half_at(epilogue_.y, row), narrow<Half>(y.x, y.z));
    store_if(row + 1 < rows_, half_at(epilogue_.y, row + 1), narrow<Half>(y.y, y.w));
  }

  // Stores cost by the sectors that they touch. So neighbouring lanes trade, until each has four
  // rows of one column, and a store writes two whole rows of the strip.
  __device__ void write_halves(int patch, const float4 &y) const {
    const int odd = static_cast<int>(threadIdx.x % 2);
    const Pair columns[] = {narrow<Half>(y.x, y.y), narrow<Half>(y.z, y.w)};
    const Pair traded = __shfl_xor_sync(~0U, odd != 0 ? columns[0] : columns[1], 1);
    const Pair rows[] = {odd != 0 ? traded : columns[0], odd != 0 ? columns[1] : traded};
    const int own_rows = column_ + odd < epilogue_.y.columns ? rows_ : -kPatchXRows;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = patch * kPatchXRows + i - 2 * odd;
      store_if(row < own_rows, half_at(epilogue_.y, row) + odd,
               static_cast<uint16_t>(rows[i / 2] >> 16 * (i % 2)));
    }
  }

  __device__ void write_general(int patch, const float4 &accumulators) const {
    const float4 y = with_bias(accumulators);
    const int first =
        patch * (epilogue_.output == Output::kFromTerms ? kPatchXRows / kTermRows : kPatchXRows);
#pragma unroll 1
    for (int row = first; row < min(first + 2, rows_); ++row) {
      write_elements(epilogue_, first_row_ + row, column_, second(),
                     row % 2 == 0 ? float2{y.x, y.z} : float2{y.y, y.w});
    }
  }

  const Epilogue &epilogue_;
  int column_;
  int first_row_;
  int rows_;  // from there to the last that is to be written
  float2 bias_ = {};
};

// For the transposed product, in whose patches a lane has columns 8 apart. y is dense along its rows
// and of this type, and nothing is added. accumulator_at(i) gives the lane's i-th.
template <typename Element, int kPatches, typename AccumulatorAt>
__device__ __forceinline__ void write_transposed(const Matrix &y, int first_column,
                                                 int64_t first_row, int rows, int lane,
                                                 AccumulatorAt accumulator_at) {
  using Bits = std::conditional_t<sizeof(Element) == 2, uint16_t, uint32_t>;
  const int own_rows = rows - 2 * (lane % 4);
  const int own_columns = static_cast<int>(y.columns) - first_column - lane / 4;
  Element *first = static_cast<Element *>(y.data) + first_column + lane / 4 +
                   (first_row + 2 * (lane % 4)) * y.row_stride;
#pragma unroll
  for (int i = 0; i < 4 * kPatches; ++i) {
#pragma unroll
    for (int step = 0; step < kQuarterSteps; ++step) {
      const int row = i / 4 * kPatchXRows + i % 2;
      const int column = step * kStepColumns + i / 2 % 2 * 8;
      store_if(row < own_rows && column < own_columns, first + row * y.row_stride + column,
               bit_cast<Bits>(static_cast<Element>(accumulator_at(step, i))));
    }
  }
}

// A lane's accumulators of a patch, each times the factor of its row of W, and a power of two. A
// large one comes last, since it could make a factor overflow.
__device__ __forceinline__ float4 scaled_patch(const float *patch, float2 factors, float unit) {
  const float2 first = times(factors, {fminf(unit, 1), fminf(unit, 1)});
  const float last = fmaxf(unit, 1);
  return {patch[0] * first.x * last, patch[1] * first.x * last, patch[2] * first.y * last,
          patch[3] * first.y * last};
}

// By a whole warp. A patch holds the terms of two rows of y, whose sums go to each quad's first
// lane.
__device__ __forceinline__ float4 add_terms(const float4 &patch, int lane) {
  const auto add = [lane](float first, float second) {
    float sum = lane % 2 == 0 ? first + second : first;
    sum += __shfl_xor_sync(~0U, sum, 1);
    return float2{sum, __shfl_xor_sync(~0U, sum, 2)};
  };
  const float2 even = add(patch.x, patch.y);
  const float2 odd = add(patch.z, patch.w);
  return {even.x, even.y, odd.x, odd.y};
}

}  // namespace qk::cuda
