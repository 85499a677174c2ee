// A SliceProduct of integer weights and int8 x, for any number of rows. The codes of a group's
// columns become bytes once, and stay in registers while every row of x passes them:
//
//   codes -> quads -> times a quad of x, added in 32 bits -> times both scales -> product.sums
//
// Each sum adds its terms in the same order whatever the rows, so it is batch-invariant.
//
// `Dot::of<bits>(quads, group, start)` gives the sum of (q - int8_zero()) * x, exactly, in each
// lane.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/code_bits.h"
#include "lib/cpu/simd/segment_reader.h"

namespace qk::cpu {

inline constexpr int kStepQuads = kStepColumns / 4;

template <typename Simd>
void move_zeros_to_offsets(Segment &segment, int kernels_zero) {
  using Values = Column<Simd>;
  const Values subtracted = Values::broadcast(static_cast<float>(kernels_zero));
  const Values default_zero = Values::broadcast(segment.default_zero);
  const bool has_zeros = segment.has_zeros;
  const bool has_offsets = std::exchange(segment.has_offsets, true);
  for (int i = 0, end = segment.runs * kStripRows; i < end; i += kStripRows) {
    const Values zeros = has_zeros ? Values::load(&segment.zeros[i]) : default_zero;
    const Values offsets = has_offsets ? Values::load(&segment.offsets[i]) : Values{};
    multiply_add(Values::load(&segment.scales[i]), subtracted - zeros, offsets)
        .store(&segment.offsets[i]);
  }
}

// Columns first..end of the segment, in groups of kSteps steps.
template <typename Simd, typename Dot, int kBits, int kSteps, bool kOffsets>
[[gnu::flatten]] void multiply_groups(const Segment &segment, int first, int end,
                                      const Int8Group *x, int64_t rows, float *sums) {
  using Floats = typename Simd::Floats;
  StepReader<kBits> steps(segment, first);
  const int run_shift = std::countr_zero(static_cast<unsigned>(segment.run_columns));
  for (int column = first; column < end; column += kSteps * kStepColumns, x += rows) {
    std::array<const uint32_t *, kSteps> words;
    QK_UNROLL
    for (const uint32_t *&step : words) {
      step = steps.next();
    }
    QK_UNROLL
    for (int index = 0; index < Column<Simd>::kRegisters; ++index) {
      std::array<typename Simd::Words, kSteps * kStepQuads> quads;
      QK_UNROLL
      for (int i = 0; i < kSteps * kStepQuads; ++i) {
        quads[i] = load_quad<Simd, kBits>(words[i / kStepQuads], index, i % kStepQuads);
      }
      const int entry = (column >> run_shift) * kStripRows + index * Simd::kLanes;
      const auto scales = load_vector<Floats>(&segment.scales[entry]);
      const auto offsets = kOffsets ? load_vector<Floats>(&segment.offsets[entry]) : Floats{};
      float *sum = sums + index * Simd::kLanes;
      for (int64_t row = 0; row < rows; ++row, sum += kStripRows) {
        const Int8Group &group = x[row];
        const int32_t start = kOffsets && kBits < 8 ? 0 : group.start;  // which spares a load
        const auto dot =
            __builtin_convertvector(Dot::template of<kBits>(quads, group, start), Floats);
        Floats total = load_vector<Floats>(sum);
        if constexpr (kOffsets) {
          total = Simd::multiply_add(offsets, group.sum - Floats{}, total);
        }
        store_vector(Simd::multiply_add(dot, scales * group.scale, total), sum);
      }
    }
  }
}

// One row gets code of its own, which has no loop over rows, and keeps the sums in registers.
template <typename Simd, typename Dot, int kBits, int kSteps, bool kOffsets>
[[gnu::flatten, gnu::noinline]] void multiply_columns(const Segment &segment, int first, int end,
                                                      const Int8Group *x, int64_t rows,
                                                      float *sums) {
  if (rows == 1) {
    alignas(64) std::array<float, kStripRows> own;
    Column<Simd>::load(sums).store(own.data());
    multiply_groups<Simd, Dot, kBits, kSteps, kOffsets>(segment, first, end, x, 1, own.data());
    Column<Simd>::load(own.data()).store(sums);
  } else {
    multiply_groups<Simd, Dot, kBits, kSteps, kOffsets>(segment, first, end, x, rows, sums);
  }
}

template <typename Simd, typename Dot, int kBits, bool kOffsets>
void multiply_int8(const Segment &segment, const Int8Group *x, int64_t rows, float *sums) {
  constexpr int kLong = Int8Group::kMaxColumns;
  const int groups = segment.run_columns < kLong ? 0 : segment.columns / kLong;
  multiply_columns<Simd, Dot, kBits, 2, kOffsets>(segment, 0, groups * kLong, x, rows, sums);
  if (groups * kLong < segment.columns) {
    multiply_columns<Simd, Dot, kBits, 1, kOffsets>(segment, groups * kLong, segment.columns,
                                                    x + groups * rows, rows, sums);
  }
}

template <typename Simd, typename Dot, bool kOffsets, int... kWidths>
auto int8_kernel_of(int bits, std::integer_sequence<int, kWidths...> /*widths*/) {
  void (*kernel)(const Segment &, const Int8Group *, int64_t, float *) = nullptr;
  ((kernel = bits == kWidths ? &multiply_int8<Simd, Dot, kWidths, kOffsets> : kernel), ...);
  return kernel;
}

template <typename Simd, typename Dot>
void int8_kernel(const SliceProduct &product) {
  constexpr std::integer_sequence<int, 2, 3, 4, 5, 6, 8> kWidths;
  const Strips &strips = *product.weights;
  const ScaleFormat &scales = strips.format.scales;
  const bool moves_zeros = scales.has_zeros || int8_zero(strips) != strips.default_zero;
  const auto multiply = needs_int8_offsets(scales)
                            ? int8_kernel_of<Simd, Dot, true>(strips.bits, kWidths)
                            : int8_kernel_of<Simd, Dot, false>(strips.bits, kWidths);
  const int group_shift = std::countr_zero(unsigned(int8_group_columns(strips.format)));
  for_each_segment<Simd>(product, [&](Segment &segment, int64_t output, int64_t input) {
    if (moves_zeros) {
      move_zeros_to_offsets<Simd>(segment, int8_zero(strips));
    }
    multiply(segment, product.int8_x + (input >> group_shift) * product.rows, product.rows,
             product.sums_at(output));
  });
}

}  // namespace qk::cpu
