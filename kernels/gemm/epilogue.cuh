// From finished float32 sums to y: the bias, the addend and the one rounding.
#pragma once

#include "kernels/gemm/product.h"
#include "kernels/ptx/pair.cuh"
#include "kernels/ptx/predicated.cuh"

namespace qk::cuda {

// A lane's part of y for one strip of W and some patches: two neighbouring columns.
template <typename Half>
class LaneOutput {
 public:
  __device__ LaneOutput(const Product &product, int strip, int64_t first_row, int rows, int lane)
      : product_(product),
        column_(strip * kStripRows + 2 * (lane / 4)),
        first_row_(first_row + 2 * (lane % 4)),
        rows_(column_ < product.y.columns ? rows - 2 * (lane % 4) : 0),
        plain_(static_cast<Half *>(product.y.data) + first_row_ * product.y.row_stride + column_) {
    if (product.output == Output::kFromTerms) {
      first_row_ /= kTermRows;
      rows_ = lane % 4 == 0 ? (rows_ + kTermRows - 1) / kTermRows : 0;
    }
    if (product.bias.data != nullptr && rows_ > 0) {
      bias_ = load(product.bias, 0);
    }
  }

  [[nodiscard]] __device__ bool is_empty() const { return rows_ <= 0; }

  __device__ void write(int patch, const float4 &sums) const {
    if (product_.output == Output::kPairs) {
      write_plain<Output::kPairs>(patch, sums);
      return;
    }
    const int first =
        patch * (product_.output == Output::kFromTerms ? kPatchXRows / kTermRows : kPatchXRows);
#pragma unroll 1
    for (int row = first; row < min(first + 2, rows_); ++row) {
      write_row(first_row_ + row, row % 2 == 0 ? float2{sums.x, sums.z} : float2{sums.y, sums.w});
    }
  }

  // For Output::kHalves, by the whole warp.
  template <Output kOutput>
  __device__ void write_plain(int patch, const float4 &sums) const {
    const int row = patch * kPatchXRows;
    const int64_t stride = product_.y.row_stride;
    const float4 y = {sums.x + bias_.x, sums.y + bias_.x, sums.z + bias_.y, sums.w + bias_.y};
    if constexpr (kOutput == Output::kPairs) {
      store_if(row < rows_, plain_ + row * stride, narrow<Half>(y.x, y.z));
      store_if(row + 1 < rows_, plain_ + row * stride + stride, narrow<Half>(y.y, y.w));
    } else {
      // Stores cost by the sectors that they touch. So neighbouring lanes trade, until each has
      // four rows of one column, and a store writes two whole rows of the strip.
      const int odd = static_cast<int>(threadIdx.x % 2);
      const Pair columns[] = {narrow<Half>(y.x, y.y), narrow<Half>(y.z, y.w)};
      const Pair traded = __shfl_xor_sync(~0U, odd != 0 ? columns[0] : columns[1], 1);
      const Pair rows[] = {odd != 0 ? traded : columns[0], odd != 0 ? columns[1] : traded};
      const int own_rows = column_ + odd < product_.y.columns ? rows_ + 2 * odd : 0;
      Half *first = plain_ + odd * (1 - 2 * stride);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_if(row + i < own_rows, first + (row + i) * stride,
                 static_cast<uint16_t>(rows[i / 2] >> 16 * (i % 2)));
      }
    }
  }

 private:
  [[nodiscard]] __device__ int second() const { return column_ + 1 < product_.y.columns ? 1 : 0; }

  [[nodiscard]] __device__ float2 load(const Matrix &matrix, int64_t row) const {
    const int64_t index = row * matrix.row_stride + column_;
    if (matrix.type == DType::kFloat32) {
      const float *at = static_cast<const float *>(matrix.data) + index;
      return {at[0], at[second()]};
    }
    const uint16_t *at = static_cast<const uint16_t *>(matrix.data) + index;
    return widen(at[0] | Pair{at[second()]} << 16, matrix.type);
  }

  __device__ void write_row(int64_t row, float2 sums) const {
    const Matrix &y = product_.y;
    sums = {sums.x + bias_.x, sums.y + bias_.y};
    if (product_.addend.data != nullptr) {
      const float2 addend = load(product_.addend, row);
      sums = {sums.x + addend.x, sums.y + addend.y};
    }
    // Where there is no second column, the first overwrites it.
    const int64_t index = row * y.row_stride + column_;
    if (y.type == DType::kFloat32) {
      float *at = static_cast<float *>(y.data) + index;
      at[second()] = sums.y;
      at[0] = sums.x;
    } else {
      const Pair pair = y.type == DType::kFloat16 ? narrow<__half>(sums.x, sums.y)
                                                  : narrow<__nv_bfloat16>(sums.x, sums.y);
      uint16_t *at = static_cast<uint16_t *>(y.data) + index;
      at[second()] = static_cast<uint16_t>(pair >> 16);
      at[0] = static_cast<uint16_t>(pair);
    }
  }

  const Product &product_;
  int column_;
  int64_t first_row_;
  int rows_;     // from there to the last that is to be written
  Half *plain_;  // the first element, if the output is plain
  float2 bias_ = {};
};

// A lane's sums of a patch, each times the factor of its row of W, and a power of two. A large
// one comes last, since it could make a factor overflow.
__device__ __forceinline__ float4 scaled_patch(const float *sums, float2 factors, float unit) {
  const float2 first = times(factors, {fminf(unit, 1), fminf(unit, 1)});
  const float last = fmaxf(unit, 1);
  return {sums[0] * first.x * last, sums[1] * first.x * last, sums[2] * first.y * last,
          sums[3] * first.y * last};
}

// By a whole warp. A patch holds the terms of two rows of y, whose sums go to each quad's first
// lane.
__device__ __forceinline__ float4 add_terms(const float4 &sums, int lane) {
  const auto add = [lane](float first, float second) {
    float sum = lane % 2 == 0 ? first + second : first;
    sum += __shfl_xor_sync(~0U, sum, 1);
    return float2{sum, __shfl_xor_sync(~0U, sum, 2)};
  };
  const float2 even = add(sums.x, sums.y);
  const float2 odd = add(sums.z, sums.w);
  return {even.x, even.y, odd.x, odd.y};
}

}  // namespace qk::cuda
