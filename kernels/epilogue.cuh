// From finished float32 sums to y: the bias, the addend and the one rounding.
#pragma once

#include "kernels/codecs.cuh"
#include "kernels/product.h"

namespace qk::cuda {

// Up to four neighbouring elements of a row. One access moves them all where the alignment allows.
class Quad {
 public:
  __device__ Quad(const Matrix &matrix, int64_t row, int64_t column)
      : type_(matrix.type), count_(static_cast<int>(min(matrix.columns - column, int64_t{4}))) {
    const int element_bytes = type_ == DType::kFloat32 ? 4 : 2;
    data_ = static_cast<char *>(matrix.data) + (row * matrix.row_stride + column) * element_bytes;
    whole_ = count_ == 4 && (reinterpret_cast<uintptr_t>(data_) & (4 * element_bytes - 1)) == 0;
  }

  [[nodiscard]] __device__ float4 load() const {
    if (type_ == DType::kFloat32) {
      return read<float4, float>();
    }
    const uint2 pairs = read<uint2, uint16_t>();
    const float2 low = widen(pairs.x);
    const float2 high = widen(pairs.y);
    return {low.x, low.y, high.x, high.y};
  }

  __device__ void store(const float4 &values) const {
    if (type_ == DType::kFloat32) {
      write<float>(values);
    } else {
      write<uint16_t>(uint2{narrow(values.x, values.y), narrow(values.z, values.w)});
    }
  }

 private:
  [[nodiscard]] __device__ float2 widen(Pair pair) const {
    return type_ == DType::kFloat16 ? __half22float2(bit_cast<__half2>(pair))
                                    : __bfloat1622float2(bit_cast<__nv_bfloat162>(pair));
  }

  [[nodiscard]] __device__ Pair narrow(float low, float high) const {
    return type_ == DType::kFloat16 ? bit_cast<Pair>(__floats2half2_rn(low, high))
                                    : bit_cast<Pair>(__floats2bfloat162_rn(low, high));
  }

  template <typename Vector, typename Element>
  [[nodiscard]] __device__ Vector read() const {
    if (whole_) {
      return *reinterpret_cast<const Vector *>(data_);
    }
    Element elements[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      elements[i] = i < count_ ? reinterpret_cast<const Element *>(data_)[i] : Element{};
    }
    return bit_cast<Vector>(elements);
  }

  template <typename Element, typename Vector>
  __device__ void write(const Vector &vector) const {
    if (whole_) {
      *reinterpret_cast<Vector *>(data_) = vector;
      return;
    }
    Element elements[4];
    memcpy(elements, &vector, sizeof vector);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count_) {
        reinterpret_cast<Element *>(data_)[i] = elements[i];
      }
    }
  }

  DType type_;
  int count_;
  char *data_;
  bool whole_;
};

__device__ __forceinline__ void operator+=(float4 &sums, const float4 &more) {
  sums = {sums.x + more.x, sums.y + more.y, sums.z + more.z, sums.w + more.w};
}

// Finishes y[row, column .. column + 3], of which at least the first exists.
__device__ __forceinline__ void write_outputs(const Product &product, int64_t row, int64_t column,
                                              float4 sums) {
  if (product.bias.data != nullptr) {
    sums += Quad(product.bias, 0, column).load();
  }
  if (product.addend.data != nullptr) {
    sums += Quad(product.addend, row, column).load();
  }
  Quad(product.y, row, column).store(sums);
}

}  // namespace qk::cuda
