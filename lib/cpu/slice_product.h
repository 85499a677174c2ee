// What a task of a product hands to the kernels, and what those hand to a format.
//
//   task       some rows of x times some outputs, over all inputs           gemm.cpp
//   slice      the same over some inputs                                    a SliceKernel
//   segment    some columns of one strip, with their scales as floats       a format's kernels
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "lib/core/matrix.h"
#include "lib/cpu/processor.h"
#include "lib/cpu/strips.h"

namespace qk::cpu {

struct Range {
  int64_t first;
  int64_t size;

  [[nodiscard]] int64_t end() const { return first + size; }
};

// The columns that share a scale, but at most kMaxSpan, which it divides.
inline int run_columns(const WeightFormat &format) {
  return format.scales.span_columns == 0 ? kMaxSpan : format.scales.span_columns;
}

inline constexpr int kSegmentRuns = 32;  // at most

// It is cut into *runs*. It begins where one does, or lies within one.
struct Segment {
  using Entries = std::array<float, kSegmentRuns * kStripRows>;  // [run][row]

  // W = scale * (value(code) - zero) + offset.
  alignas(64) Entries scales;
  alignas(64) Entries zeros;
  alignas(64) Entries offsets;
  bool has_zeros;  // else each is default_zero
  bool has_offsets;
  int columns;  // a multiple of 16
  int run_columns;
  int runs;
  float default_zero;
  float residual_scale;
  const uint32_t *words;
  const uint32_t *next_words;  // of a later segment, to prefetch
};

// Beginning a segment costs as much as 30 of its columns, but a task's first is not prefetched.
// They are nearly equal, since each prefetches only as much of the next as it has itself.
inline int64_t segment_columns(const WeightFormat &format, int64_t inputs) {
  const int64_t most = std::min(kSegmentRuns * run_columns(format), 1024);
  return round_up(ceil_div(inputs, ceil_div(inputs, most)), kMaxSpan);
}

// Into the second level, which can wait for more lines at once than the first.
inline void prefetch(const void *address) { __builtin_prefetch(address, /*write=*/0, 2); }

inline int steps_in(const Segment &segment, int run) {
  const int left = segment.columns - run * segment.run_columns;
  return std::min(segment.run_columns, left) >> std::countr_zero(unsigned{kStepColumns});
}

// It prefetches the next segment as it goes: the hardware cannot guess a jump to another strip, and
// stops at every page.
template <int kBits>
class StepReader {
 public:
  explicit StepReader(const Segment &segment, int first_column = 0)
      : words_(segment.words + first_column / kStepColumns * kWords),
        ahead_(segment.next_words - segment.words) {}

  const uint32_t *next() {
#pragma GCC unroll 4
    for (int line = 0; line < kWords; line += kStripRows) {
      prefetch(words_ + ahead_ + line);
    }
    words_ += kWords;
    return words_ - kWords;
  }

 private:
  static constexpr int kWords = step_words(kBits);

  const uint32_t *words_;
  int64_t ahead_;
};

// sums [column][row of x][lane] += x * W, where the strip's rows are the inputs. Those that share a
// lane are added up.
using LaneKernel = void (*)(const Segment &segment, const float *x, int64_t x_stride, float *sums);
inline constexpr int kMaxLaneRows = 2;

struct SegmentKernels {
  // To [column][row].
  void (*decode)(const Segment &segment, float *weights);
  // sums [rows, 16] += x * W^T, leaving out the offsets.
  void (*multiply)(const Segment &segment, const float *x, int64_t x_stride, int64_t rows,
                   float *sums);
  std::array<LaneKernel, kMaxLaneRows> multiply_lanes;  // [rows of x - 1]
};

// Some inputs of a row of x, each close to scale * code: 32, or the 16 of a short run.
struct Int8Group {
  static constexpr int kMaxColumns = 2 * kStepColumns;

  std::array<uint32_t, kMaxColumns / 4> quads;  // the codes, in the order of quad_column()
  float scale;
  float sum;      // of the values
  int32_t start;  // what takes int8_zero() out of a sum of products
};

inline int int8_group_columns(const WeightFormat &format) {
  return run_columns(format) == kStepColumns ? kStepColumns : Int8Group::kMaxColumns;
}

inline bool needs_int8_offsets(const ScaleFormat &scales) {
  return scales.has_zeros || scales.has_offsets();
}

// The zero point that the int8 kernel subtracts from codes. The rest of theirs joins the offsets.
inline int int8_zero(const Strips &weights) {
  if (weights.bits == 8) {
    return 128;  // AVX2 multiplies whole bytes as signed
  }
  return needs_int8_offsets(weights.format.scales) ? 0 : weights.default_zero;
}

// A *quad* is four integer codes of a step's row, which a few shifts and masks make the bytes of a
// word. This is the column of each.
constexpr int quad_column(int bits, int quad, int byte) {
  switch (bits) {
    case 2:
      return 4 * byte + quad;
    case 3:
      return std::array{0, 1, 5, 6, 2, 3, 7, 8, 10, 11, 12, 13, 4, 14, 9, 15}[4 * quad + byte];
    case 8:
      return 4 * quad + byte;
    default:
      return quad / 2 * 8 + 2 * byte + quad % 2;
  }
}

// The most of x that a direct kernel takes: rows times x_stride.
inline constexpr int kMaxDirectFloats = 40 * kMaxSpan;

// The outputs that blocked kernels decode at a time.
inline constexpr int kPanelOutputs = 2 * kStripRows;

// sums += x * W^T or x * W. Outputs are rows of W, and inputs its stored columns; in a transposed
// product it is the other way round. Both ranges are of whole steps.
struct SliceProduct {
  const Strips *weights;
  SegmentKernels format;
  // For the direct transposed kernel, from a multiple of kMaxSpan or of a power of two >= size.
  Range outputs;
  Range inputs;        // from a multiple of kMaxSpan; for a blocked kernel, no more than that
  int64_t next_input;  // the first of the next slice
  int64_t rows;
  const float *x;  // [rows, x_stride]; for a blocked kernel, that stride is kMaxSpan
  int64_t x_stride;
  const Int8Group *int8_x;  // [group][row], for the int8 kernel in place of x
  Matrix next_x;  // what the next slice will stage, for a blocked kernel to prefetch; or empty
  float *sums;    // [output / 16][row][16], with room for whole panels

  // For the 16 outputs from `output`, which counts from the slice's first.
  [[nodiscard]] float *sums_at(int64_t output) const { return sums + output * rows; }
};

using SliceKernel = void (*)(const SliceProduct &product);

}  // namespace qk::cpu
