// A row is read once. Its largest magnitude is found among its bits, where a NaN is the greatest,
// so a NaN or an infinity goes to the row's scale and from there to all of its outputs.

#include <cuda_fp8.h>

#include "kernels/gemm/quantize_x.h"
#include "kernels/gemm/staged_row.cuh"
#include "kernels/ptx/bits.cuh"
#include "kernels/ptx/grid.cuh"
#include "lib/core/experts/routing.h"

namespace qk::cuda {
namespace {

// 16 columns of x.
struct Step {
  Pair low[4];
  Pair high[4];

  [[nodiscard]] __device__ uint32_t largest_magnitude() const {
    Pair largest = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      largest = __vmaxu2(largest, __vmaxu2(low[i] & both(0x7fff), high[i] & both(0x7fff)));
    }
    return max(largest & 0xffff, largest >> 16);
  }
};

template <XRule kRule>
class Quantizer {
 public:
  __device__ Quantizer(uint32_t largest_bits, DType type) : type_(type) {
    const float largest = widen(largest_bits, type).x;
    const auto at_least = [](float value, float least) { return value < least ? least : value; };
    if constexpr (kRule == XRule::kInt8Token) {
      scale_ = largest / 127;
      lift_ = largest < 0x1p-100F ? 0x1p64F : 1;  // or the quotient could overflow
      reciprocal_ = largest == 0 ? 0 : 127 / (largest * lift_);
    } else {
      scale_ = kRule == XRule::kFp8Token ? at_least(largest / 448, 1 / 229376.0F)
                                         : at_least(largest, 1e-10F) / 448;
      reciprocal_ = 1 / scale_;
    }
  }

  [[nodiscard]] __device__ float scale() const { return scale_; }

  // In the order of a ByteDecoder's fragments: columns 0, 8, 1, 9, ... 7, 15.
  [[nodiscard]] __device__ uint4 codes(const Step &step) const {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 low = widen(step.low[i], type_);
      const float2 high = widen(step.high[i], type_);
      words[i] = permute(two_codes(low.x, high.x), two_codes(low.y, high.y), 0x5410);
    }
    return bit_cast<uint4>(words);
  }

 private:
  // In the low half.
  [[nodiscard]] __device__ uint32_t two_codes(float first, float second) const {
    if constexpr (kRule == XRule::kInt8Token) {
      // Adding this rounds, and leaves the integer in the low bits.
      const auto code = [this](float value) {
        return bit_cast<uint32_t>(value * lift_ * reciprocal_ + 0x1.8p23F);
      };
      return permute(code(first), code(second), 0x0040);
    } else {
      return __nv_cvt_float2_to_fp8x2({quotient(first), quotient(second)}, __NV_SATFINITE,
                                      __NV_E4M3);
    }
  }

  // One step of Newton's method makes a product with the reciprocal the rounded quotient.
  [[nodiscard]] __device__ float quotient(float value) const {
    const float rough = value * reciprocal_;
    return kRule == XRule::kFp8Token ? fmaf(fmaf(-rough, scale_, value), reciprocal_, rough)
                                     : rough;
  }

  DType type_;
  float scale_;
  float lift_ = 1;
  float reciprocal_;
};

__device__ uint32_t largest_in_tile(uint32_t own) {
#pragma unroll
  for (int distance = 1; distance < kTileSteps; distance *= 2) {
    own = max(own, __shfl_xor_sync(~0U, own, distance));
  }
  return own;
}

// As they are stored, each 16 bytes of 8-bit weights are one lane's words of four steps. So four
// threads, which each have a step of x for four lanes, transpose their words.
__device__ uint4 in_stored_order(const uint4 &step) {
  uint32_t words[] = {step.x, step.y, step.z, step.w};
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) == 0) {
        const uint32_t traded =
            __shfl_xor_sync(~0U, is_upper ? words[low] : words[low + distance], distance);
        words[low] = is_upper ? traded : words[low];
        words[low + distance] = is_upper ? words[low + distance] : traded;
      }
    }
  }
  return bit_cast<uint4>(words);
}

__device__ uint32_t largest_in_cta(uint32_t own) {
  __shared__ uint32_t of_warp[kWarpSize];
  const uint32_t lane = threadIdx.x % kWarpSize;
  own = __reduce_max_sync(~0U, own);
  if (lane == 0) {
    of_warp[threadIdx.x / kWarpSize] = own;
  }
  __syncthreads();
  return __reduce_max_sync(~0U, lane * kWarpSize < blockDim.x ? of_warp[lane] : 0);
}

// Neighbouring threads have neighbouring steps.
__device__ int step_of(int turn) { return static_cast<int>(turn * blockDim.x + threadIdx.x); }

__device__ void load_steps(const RowArgs &args, int64_t row, Step (&steps)[kMaxThreadSteps]) {
  const StagedRow staged(args, row);
  const auto pieces = static_cast<int>(ceil_div(args.staging.staged.columns, kStagedColumns));
  const auto step_from = [&](int turn, auto piece_at) {
    const int first = 2 * step_of(turn);
    const uint4 both[] = {first < pieces ? piece_at(first) : uint4{},
                          first + 1 < pieces ? piece_at(first + 1) : uint4{}};
    return bit_cast<Step>(both);
  };
  if (const uint4 *own = staged.pieces()) {
#pragma unroll
    for (int turn = 0; turn < kMaxThreadSteps; ++turn) {
      steps[turn] = step_from(turn, [own](int piece) { return own[piece]; });
    }
    return;
  }
  // This is long, so it is a loop, and the steps move up to keep their indices constant.
#pragma unroll 1
  for (int turn = 0; turn < kMaxThreadSteps; ++turn) {
#pragma unroll
    for (int i = 1; i < kMaxThreadSteps; ++i) {
      steps[i - 1] = steps[i];
    }
    steps[kMaxThreadSteps - 1] =
        step_from(turn, [&](int piece) { return staged.piece_at(piece * kStagedColumns); });
  }
}

// Calls write(a row of byte x, a factor for its scales) for each that the CTA's row becomes.
template <typename Write>
__device__ void for_each_copy(const Choices &choices, int own_row, Write write) {
  if (choices.top_k == 0) {
    return write(own_row, 1);
  }
#pragma unroll 4
  for (int choice = own_row * choices.top_k; choice < (own_row + 1) * choices.top_k; ++choice) {
    if (const int row = choices.rows[choice]; row != kSkipped) {
      write(row, choices.factors.data == nullptr ? 1 : choices.factors.load(choice, 0));
    }
  }
}

template <XRule kRule>
__global__ void __launch_bounds__(kMaxQuantizingThreads)
    quantize_x(const __grid_constant__ QuantizingArgs args) {
  constexpr bool kHasGroups = kRule == XRule::kFp8Group;
  const Choices &choices = args.choices;
  const Matrix &codes = args.rows.staging.staged;
  prefetch_gain(args.rows);
  // Sorted rows come from a product, which has waited for the sort.
  const auto row = choices.rows != nullptr && choices.top_k == 0 ? choices.rows[blockIdx.x]
                                                                 : static_cast<int>(blockIdx.x);
  wait_for_previous_kernel();
  allow_next_kernel();
  if (row == kSkipped) {
    return;
  }
  Step steps[kMaxThreadSteps] = {};
  load_steps(args.rows, row, steps);
  uint32_t largest = 0;
  if constexpr (!kHasGroups) {
#pragma unroll
    for (const Step &step : steps) {
      largest = max(largest, step.largest_magnitude());
    }
    largest = largest_in_cta(largest);
  }

  const auto row_steps = static_cast<int>(codes.row_stride / kStepColumns);
  Quantizer<kRule> quantizer(largest, args.rows.staging.x.type);
#pragma unroll
  for (int turn = 0; turn < kMaxThreadSteps; ++turn) {
    const int step = step_of(turn);
    if (step / kWarpSize * kWarpSize >= row_steps) {
      break;
    }
    if constexpr (kHasGroups) {
      quantizer = {largest_in_tile(steps[turn].largest_magnitude()), args.rows.staging.x.type};
    }
    const uint4 own = quantizer.codes(steps[turn]);
    const uint4 piece = args.in_stored_order ? in_stored_order(own) : own;
    if (step < row_steps) {
      for_each_copy(choices, row, [&](int to, float factor) {
        static_cast<uint4 *>(codes.data)[int64_t{to} * row_steps + step] = piece;
        if (kHasGroups ? step % kTileSteps == 0 : step == 0) {
          static_cast<float *>(args.scales.data)[step / kTileSteps * args.scales.row_stride + to] =
              quantizer.scale() * factor;
        }
      });
    }
  }
}

}  // namespace

Kernel<QuantizingArgs> quantizing_kernel(XRule rule) {
  if (rule == XRule::kInt8Token) {
    return quantize_x<XRule::kInt8Token>;
  }
  return rule == XRule::kFp8Token ? quantize_x<XRule::kFp8Token> : quantize_x<XRule::kFp8Group>;
}

}  // namespace qk::cuda
