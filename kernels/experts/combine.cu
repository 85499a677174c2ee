// y = the addend + each token's outputs, weighted and added in float32 in the order of its choices.
// Lane j of every warp holds the row and the weight of choice j.

#include "kernels/embedding/faults.cuh"
#include "kernels/experts/launch.h"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda::experts {
namespace {

static_assert(kMaxTopK <= kWarpSize);

// A thread's columns of one row. As words, they are not unpacked until all loads have started.
template <typename Element>
struct Piece {
  uint4 words[kThreadColumns * sizeof(Element) / sizeof(uint4)];

  struct Values {
    Element of[kThreadColumns];
  };

  static __device__ Piece &at(const Matrix &matrix, int64_t row, int column) {
    return *reinterpret_cast<Piece *>(static_cast<Element *>(matrix.data) +
                                      row * matrix.row_stride + column);
  }
};

template <typename Element>
__device__ void add(float (&sums)[kThreadColumns], float weight, Piece<Element> piece) {
  const auto values = bit_cast<typename Piece<Element>::Values>(piece);
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) {
    sums[i] = fmaf(weight, static_cast<float>(values.of[i]), sums[i]);
  }
}

template <typename Element>
__device__ void write(const CombineArgs &args, int64_t row, int column,
                      float (&sums)[kThreadColumns]) {
  const Matrix &y = args.call.y;
  const Matrix &addend = args.call.addend;
  if (args.in_pieces) {
    if (addend.data != nullptr) {
      add(sums, 1, Piece<Element>::at(addend, row, column));
    }
    typename Piece<Element>::Values values;
#pragma unroll
    for (int i = 0; i < kThreadColumns; ++i) {
      values.of[i] = static_cast<Element>(sums[i]);
    }
    Piece<Element>::at(y, row, column) = bit_cast<Piece<Element>>(values);
    return;
  }
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) {
    if (column + i < y.columns) {
      y.store(row, column + i,
              addend.data == nullptr ? sums[i] : sums[i] + addend.load(row, column + i));
    }
  }
}

template <typename Element>
__global__ void __launch_bounds__(kRowThreads, 8)
    combine(const __grid_constant__ CombineArgs args) {
  const MoeCall &call = args.call;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto column = static_cast<int>(blockIdx.y * kRowThreads + threadIdx.x) * kThreadColumns;
  const bool has_columns = column < call.y.columns;
  const int choice = static_cast<int>(blockIdx.x) * call.summed + lane;
  const int own_row = lane < call.summed ? args.rows.at(call.routing, choice) : kSkipped;
  float own_weight = 0;
  if (own_row != kSkipped) {
    own_weight = call.weights.data == nullptr ? 1 : call.weights.load(choice, 0);
  }
  wait_for_previous_kernel();
  allow_next_kernel();

  constexpr int kTogether = 16 / sizeof(Element);  // loads in flight
  float sums[kThreadColumns] = {};
  for (int first = 0; first < call.summed; first += kTogether) {
    Piece<Element> pieces[kTogether] = {};
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (const int row = __shfl_sync(~0U, own_row, first + i); row != kSkipped && has_columns) {
        pieces[i] = Piece<Element>::at(args.outputs, row, column);
      }
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      add(sums, __shfl_sync(~0U, own_weight, first + i), pieces[i]);
    }
  }
  if (has_columns) {
    write<Element>(args, blockIdx.x, column, sums);
  }
  if (blockIdx.y == 0 && static_cast<int>(threadIdx.x) < call.summed && own_row == kSkipped) {
    call.report_fault(choice, embedding::ReportFault{call.fault, kNoFeature});
  }
}

}  // namespace

Kernel<CombineArgs> combine_kernel(DType outputs_type) {
  if (outputs_type == DType::kFloat32) {
    return combine<float>;
  }
  return outputs_type == DType::kFloat16 ? combine<__half> : combine<__nv_bfloat16>;
}

}  // namespace qk::cuda::experts
