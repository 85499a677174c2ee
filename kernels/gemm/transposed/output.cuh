// A warp's part of the transposed product's y, or of its sums. In a patch a lane has two rows of x,
// and two columns that are 8 apart. Nothing is added here.
#pragma once

#include "kernels/gemm/product.h"
#include "kernels/ptx/bits.cuh"
#include "kernels/ptx/pair.cuh"
#include "kernels/ptx/predicated.cuh"

namespace qk::cuda::transposed {

template <int kPatches, int kSteps>
struct WarpOutput {
  const Matrix &out;  // dense along its rows
  int first_column;
  int64_t first_row;
  int rows;
  int lane;

  // accumulator_at(step, i) gives the lane's.
  template <typename Half, typename AccumulatorAt>
  __device__ void write(AccumulatorAt accumulator_at) const {
    if (out.type == DType::kFloat32) {
      write_elements<float, uint32_t>(accumulator_at);
    } else if ((reinterpret_cast<uintptr_t>(out.data) / 2 | out.row_stride | out.columns) % 2 ==
               0) {
      write_pairs<Half>(accumulator_at);
    } else {
      write_elements<Half, uint16_t>(accumulator_at);
    }
  }

 private:
  // From the lane's first row.
  template <typename Bits, typename Element>
  __device__ void store(int row, int column, Bits bits) const {
    Element *first =
        static_cast<Element *>(out.data) + (first_row + 2 * (lane % 4)) * out.row_stride;
    store_if(row < rows - 2 * (lane % 4) && column < out.columns,
             first + row * out.row_stride + column, bits);
  }

  template <typename Element, typename Bits, typename AccumulatorAt>
  __device__ void write_elements(AccumulatorAt accumulator_at) const {
#pragma unroll
    for (int i = 0; i < 4 * kPatches * kSteps; ++i) {
      const int step = i % kSteps;
      const int index = i / kSteps;
      store<Bits, Element>(index / 4 * kPatchXRows + index % 2,
                           first_column + lane / 4 + step * kStepColumns + index / 2 % 2 * 8,
                           bit_cast<Bits>(static_cast<Element>(accumulator_at(step, index))));
    }
  }

  // Stores cost by the sectors that they touch. So neighbouring quads trade, until the even one has
  // the lower columns of both, and a store writes whole rows of a step.
  template <typename Half, typename AccumulatorAt>
  __device__ void write_pairs(AccumulatorAt accumulator_at) const {
    const bool is_odd = lane / 4 % 2 != 0;
    const int column = first_column + lane / 8 * 2 + (is_odd ? 8 : 0);
#pragma unroll
    for (int i = 0; i < kPatches * kSteps; ++i) {
      const int step = i % kSteps;
      const int patch = i / kSteps;
      const auto column_from = [&](int index) {
        return narrow<Half>(accumulator_at(step, index), accumulator_at(step, index + 1));
      };
      const Pair lower = column_from(4 * patch);
      const Pair upper = column_from(4 * patch + 2);
      const Pair traded = __shfl_xor_sync(~0U, is_odd ? lower : upper, 4);
      const Pair first = is_odd ? traded : lower;
      const Pair second = is_odd ? upper : traded;
      for (int row = 0; row < 2; ++row) {
        store<Pair, Half>(patch * kPatchXRows + row, column + step * kStepColumns,
                          permute(first, second, row == 0 ? 0x5410 : 0x7632));
      }
    }
  }
};

}  // namespace qk::cuda::transposed
