// The one writer of y = x * W^T.
#pragma once

#include "kernels/gemm/product.h"
#include "kernels/gemm/scheduler.h"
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

// By some warps as they start on a task, so that write_summed() finds its addend in L2.
__device__ __forceinline__ void prefetch_addend(const Epilogue &epilogue, const Task &task,
                                                int warp, int warps, int lane) {
  const Matrix &addend = epilogue.addend;
  const int column = (task.first_strip + lane % 16) * kStripRows;  // no task has more strips
  if (addend.data != nullptr && epilogue.output == Output::kPairs && lane % 16 < task.strips &&
      column < addend.columns) {
#pragma unroll 1
    for (int row = 2 * warp + lane / 16; row < task.x_rows; row += 2 * warps) {
      prefetch_to_l2(static_cast<const uint16_t *>(addend.data) + column +
                     (task.first_y_row + row) * addend.row_stride);
    }
  }
}

// A lane's part of y for one strip of W and some patches: two neighbouring columns, and two rows of
// each patch. With gated weights those are the gate and up of one column. It takes the patches in
// order, and may go on to the same patches of the next strips.
template <typename Half>
class LaneOutput {
 public:
  // The strip and the first row count within the task.
  __device__ LaneOutput(const Epilogue &epilogue, const Task &task, int strip, int row, int lane)
      : epilogue_(epilogue),
        column_(((task.first_strip + strip) * kStripRows + 2 * (lane / 4)) >>
                int{epilogue.is_gated}),
        row_(task.first_y_row + row + 2 * (lane % 4)),
        rows_(column_ < epilogue.y.columns ? task.x_rows - row - 2 * (lane % 4) : 0),
        end_column_(min((task.first_strip + task.strips) * kStripRows >> int{epilogue.is_gated},
                        static_cast<int>(epilogue.y.columns))),
        bias_row_(task.bias_row) {
    if (epilogue.output == Output::kFromTerms) {
      row_ /= kTermRows;
      rows_ = lane % 4 == 0 ? (rows_ + kTermRows - 1) / kTermRows : 0;
    }
    load_bias();
  }

  // Past the task's last strip, nothing more is written.
  __device__ void next_strip() {
    column_ += kStripRows >> int{epilogue_.is_gated};
    rows_ = column_ < end_column_ ? rows_ : 0;
    rows_done_ = 0;
    load_bias();
  }

  // For a few patches, which sum_patches(float4 (&)[kPatches]) adds up while their addends travel.
  template <int kPatches, typename SumPatches>
  __device__ void write_summed(SumPatches sum_patches) {
    const bool in_pairs = epilogue_.output == Output::kPairs;
    Addends addends[kPatches] = {};
    if (in_pairs && epilogue_.addend.data != nullptr) {
      Rows addend = rows_of(epilogue_.addend);
#pragma unroll
      for (Addends &next : addends) {
        next = load_addends(addend);
      }
    }
    Rows y = rows_of(epilogue_.y);
    asm volatile("" : "+l"(y.at), "+l"(y.stride));  // so that this is not left until after the sum
    float4 patches[kPatches] = {};
    sum_patches(patches);
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      in_pairs ? write_pairs(y, with_addends(with_bias(patches[i]), addends[i]))
               : write_general(with_bias(patches[i]));
    }
  }

  // By the whole warp, for the accumulators in its registers. patch_at(i) gives those of patch i,
  // counted through all the strips. In Output::kPairs there is no addend.
  template <int kPatches, int kStrips = 1, typename PatchAt>
  __device__ void write_all(PatchAt patch_at) {
    Rows y = rows_of(epilogue_.y);
    if (epilogue_.output == Output::kPairs) {
      for_each_patch<kPatches, kStrips>(y, [&](int i) { write_pairs(y, with_bias(patch_at(i))); });
    } else if (epilogue_.output == Output::kHalves) {
      for_each_patch<kPatches, kStrips>(y, [&](int i) { write_halves(y, with_bias(patch_at(i))); });
    } else {
      write_in_turns<kPatches, kStrips>(y, patch_at);
    }
  }

  // The same in Output::kPairs, with the addend of the strips' band in a panel of shared memory.
  template <int kPatches, int kStrips, typename PatchAt>
  __device__ void write_all(PatchAt patch_at, const uint8_t *panel) {
    const int first_row = static_cast<int>(threadIdx.x % 4) * 2;
    Rows y = rows_of(epilogue_.y);
    for_each_patch<kPatches, kStrips>(y, [&](int i) {
      const auto addend_of = [&](int row) {
        const uint8_t *first =
            panel + row * kPanelRowBytes + (column_ % kPanelColumns * 2 ^ row * kLaneBytes);
        return *reinterpret_cast<const Pair *>(first + i % kPatches * kPanelAlignment);
      };
      const Addends addends = {addend_of(first_row), addend_of(first_row + 1)};
      write_pairs(y, with_addends(with_bias(patch_at(i)), addends));
    });
  }

 private:
  struct Addends {
    Pair rows[2];
  };

  // The lane's first element of the next patch, in a matrix of x's type.
  struct Rows {
    Half *at;
    int64_t stride;
    int left;

    __device__ void advance() {
      at += kPatchXRows * stride;
      left -= kPatchXRows;
    }
  };

  [[nodiscard]] __device__ Rows rows_of(const Matrix &matrix) const {
    return {static_cast<Half *>(matrix.data) + row_ * matrix.row_stride + column_,
            matrix.row_stride, rows_};
  }

  [[nodiscard]] __device__ int second() const {
    return !epilogue_.is_gated && column_ + 1 < epilogue_.y.columns ? 1 : 0;
  }

  __device__ void load_bias() {
    if (epilogue_.bias.data != nullptr && rows_ > 0) {
      bias_ = load_elements(epilogue_.bias, bias_row_, column_,
                            epilogue_.is_gated ? static_cast<int>(epilogue_.y.columns) : second());
    }
  }

  template <int kPatches, int kStrips, typename Write>
  __device__ void for_each_patch(Rows &y, Write write) {
#pragma unroll
    for (int i = 0; i < kStrips * kPatches; ++i) {
      if (i > 0 && i % kPatches == 0) {
        next_strip();
        y = rows_of(epilogue_.y);
      }
      write(i);
    }
  }

  [[nodiscard]] __device__ float4 with_bias(const float4 &values) const {
    return {values.x + bias_.x, values.y + bias_.x, values.z + bias_.y, values.w + bias_.y};
  }

  static __device__ Addends load_addends(Rows &rows) {
    const Addends addends = {load_or_zero(rows.left > 0, rows.at),
                             load_or_zero(rows.left > 1, rows.at + rows.stride)};
    rows.advance();
    return addends;
  }

  static __device__ float4 with_addends(const float4 &values, const Addends &addends) {
    const float2 first = widen(addends.rows[0], kTypeOf<Half>);
    const float2 next = widen(addends.rows[1], kTypeOf<Half>);
    return {values.x + first.x, values.y + next.x, values.z + first.y, values.w + next.y};
  }

  static __device__ void write_pairs(Rows &rows, const float4 &y) {
    store_if(rows.left > 0, rows.at, narrow<Half>(y.x, y.z));
    store_if(rows.left > 1, rows.at + rows.stride, narrow<Half>(y.y, y.w));
    rows.advance();
  }

  // Stores cost by the sectors that they touch. So neighbouring lanes trade, until each has four
  // rows of one column, and a store writes two whole rows of the strip.
  __device__ void write_halves(Rows &rows, const float4 &y) const {
    const int odd = static_cast<int>(threadIdx.x % 2);
    const Pair columns[] = {narrow<Half>(y.x, y.y), narrow<Half>(y.z, y.w)};
    const Pair traded = __shfl_xor_sync(~0U, odd != 0 ? columns[0] : columns[1], 1);
    const Pair pairs[] = {odd != 0 ? traded : columns[0], odd != 0 ? columns[1] : traded};
    const int left = column_ + odd < end_column_ ? rows.left + 2 * odd : 0;
    Half *first = rows.at + odd * (1 - 2 * rows.stride);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store_if(i < left, first + i * rows.stride,
               static_cast<uint16_t>(pairs[i / 2] >> 16 * (i % 2)));
    }
    rows.advance();
  }

  // For the cases that are too long to repeat for every patch. Each turn of the loop branches to
  // fetch its own few, since an index would send them all through local memory.
  template <int kPatches, int kStrips, typename PatchAt>
  __device__ void write_in_turns(Rows &y, PatchAt patch_at) {
    constexpr int kAll = kStrips * kPatches;
    constexpr int kTogether = kAll > 16 ? 4 : 2;  // as registers allow
    static_assert(kPatches % kTogether == 0);
#pragma unroll 1
    for (int first = 0; first < kAll; first += kTogether) {
      if (kStrips > 1 && first > 0 && first % kPatches == 0) {
        next_strip();
        y = rows_of(epilogue_.y);
      }
      float4 patches[kTogether];
      fetch_patches<0, kAll>(patches, first, patch_at);
      if (epilogue_.output == Output::kGated) {
#pragma unroll
        for (const float4 &patch : patches) {
          write_gated(y, with_bias(patch));
        }
        continue;
      }
#pragma unroll 1
      for (int left = kTogether; left > 0; --left) {
        write_general(with_bias(patches[0]));
#pragma unroll
        for (int i = 1; i < kTogether; ++i) {
          patches[i - 1] = patches[i];
        }
      }
    }
  }

  template <int kBegin, int kEnd, int kTogether, typename PatchAt>
  static __device__ void fetch_patches(float4 (&patches)[kTogether], int first, PatchAt patch_at) {
    constexpr int kMiddle = kBegin + (kEnd - kBegin) / kTogether / 2 * kTogether;
    if constexpr (kMiddle == kBegin) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        patches[i] = patch_at(kBegin + i);
      }
    } else if (first < kMiddle) {
      fetch_patches<kBegin, kMiddle>(patches, first, patch_at);
    } else {
      fetch_patches<kMiddle, kEnd>(patches, first, patch_at);
    }
  }

  __device__ void write_gated(Rows &rows, const float4 &y) const {
    const Activation &activation = epilogue_.activation;
    const Pair pair =
        narrow<Half>(activate<true>(activation, y.x, y.z), activate<true>(activation, y.y, y.w));
    store_if(rows.left > 0, rows.at, static_cast<uint16_t>(pair));
    store_if(rows.left > 1, rows.at + rows.stride, static_cast<uint16_t>(pair >> 16));
    rows.advance();
  }

  // Without a gate there is no limit either, so an `up` of one leaves the lone activation.
  [[nodiscard]] __device__ float2 activated(float2 values) const {
    const Activation &activation = epilogue_.activation;
    if (!activation.is_present()) {
      return values;
    }
    return {activate(activation, values.x, epilogue_.is_gated ? values.y : 1),
            epilogue_.is_gated ? 0 : activate(activation, values.y)};
  }

  __device__ void write_general(const float4 &y) {
#pragma unroll 1
    for (int i = 0; i < min(2, rows_ - rows_done_); ++i) {
      write_elements(epilogue_, row_ + rows_done_ + i, column_, second(),
                     activated(i == 0 ? float2{y.x, y.z} : float2{y.y, y.w}));
    }
    rows_done_ += epilogue_.output == Output::kFromTerms ? kPatchXRows / kTermRows : kPatchXRows;
  }

  const Epilogue &epilogue_;
  int column_;
  int row_;
  int rows_;           // from there to the last that is to be written
  int rows_done_ = 0;  // by write_general()
  int end_column_;     // of the task
  int bias_row_;
  float2 bias_ = {};
};

// A lane's accumulators of a patch, each times the factor of its row of W, and a power of two. A
// large one comes last, since it could make a factor overflow.
__device__ __forceinline__ float4 scaled_patch(const float *patch, float2 factors, float unit) {
  const float2 first = times(factors, {fminf(unit, 1), fminf(unit, 1)});
  const float last = fmaxf(unit, 1);
  return {patch[0] * first.x * last, patch[1] * first.x * last, patch[2] * first.y * last,
          patch[3] * first.y * last};
}

// By a whole warp. In Output::kFromTerms a patch holds the terms of two rows of y, whose sums go to
// each quad's first lane.
template <typename Half>
__device__ __forceinline__ float4 without_terms(const Epilogue &epilogue, const float4 &patch,
                                                int lane) {
  if (kIsFloat16<Half> || epilogue.output != Output::kFromTerms) {
    return patch;
  }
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
