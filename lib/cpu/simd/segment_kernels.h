// The kernels that are compiled for each format. They differ only in their `Decoder`, which
// is made for a segment. It has:
//
//   kBits                   of a weight
//   start_run(segment, run)
//   read(words)             starts on a step
//   decode(step, column)    the unscaled weights. Call it for each column in turn, in an unrolled
//                           loop: the masks then are constants, and columns share their word
//   scales(stored)          what to multiply those by
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/row_blocks.h"
#include "lib/cpu/simd/segment_reader.h"

namespace qk::cpu {

// Calls visit(weights) for each column in turn.
template <typename Simd, typename Decoder, typename Visit>
void for_each_column(const Segment &segment, const Visit &visit) {
  using Values = Column<Simd>;
  StepReader<Decoder::kBits> steps(segment);
  Decoder decoder(segment);
  for (int run = 0; run < segment.runs; ++run) {
    decoder.start_run(segment, run);
    const Values scales = decoder.scales(Values::load(&segment.scales[run * kStripRows]));
    const Values offsets =
        segment.has_offsets ? Values::load(&segment.offsets[run * kStripRows]) : Values{};
    for (int left = steps_in(segment, run); left > 0; --left) {
      auto step = Decoder::read(steps.next());
      QK_UNROLL
      for (int column = 0; column < kStepColumns; ++column) {
        visit(multiply_add(decoder.decode(step, column), scales, offsets));
      }
    }
  }
}

template <typename Simd, typename Decoder>
[[gnu::flatten]] void decode_segment(const Segment &segment, float *__restrict weights) {
  for_each_column<Simd, Decoder>(segment, [&](const Column<Simd> &w) {
    w.store(weights);
    weights += kStripRows;
  });
}

template <typename Simd, typename Decoder, int kRows>
[[gnu::flatten]] void multiply_lanes(const Segment &segment, const float *x, int64_t x_stride,
                                     float *__restrict sums) {
  using Values = Column<Simd>;
  std::array<Values, kRows> inputs;
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = Values::load(x + row * x_stride);
  }
  for_each_column<Simd, Decoder>(segment, [&](const Values &w) {
    QK_UNROLL
    for (int row = 0; row < kRows; ++row, sums += Simd::kLanes) {
      auto sum = load_vector<typename Simd::Floats>(sums);
      QK_UNROLL
      for (int i = 0; i < Values::kRegisters; ++i) {
        sum = Simd::multiply_add(w.registers[i], inputs[row].registers[i], sum);
      }
      store_vector(sum, sums);
    }
  });
}

// For few rows of x, where decoding is most of the work. Weights never leave the registers, and the
// scale multiplies the sums once a run instead of every weight:
//
//   codes -> q - z -> times one element of x -> sums of a run -> times the scale -> sums
template <typename Simd, typename Decoder, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_rows(const Segment &segment, const float *x,
                                                   int64_t x_stride, float *sums) {
  using Values = Column<Simd>;
  // Very few rows take turns between several sums, or each FMA would wait for the one before.
  constexpr int kChains =
      std::clamp(8 / (kRows * Values::kRegisters), 1, Simd::kLanes == 16 ? 4 : 2);
  StepReader<Decoder::kBits> steps(segment);
  // Apart from `sums`, so that no chain of roundings grows with the number of runs in k.
  std::array<Values, kRows> totals{};
  Decoder decoder(segment);
  for (int run = 0; run < segment.runs; ++run) {
    decoder.start_run(segment, run);
    std::array<std::array<Values, kChains>, kRows> chains{};
    for (int left = steps_in(segment, run); left > 0; --left, x += kStepColumns) {
      if constexpr (kRows * Values::kRegisters > 4) {
        asm("" : "+m"(decoder));  // or GCC gives its masks the registers, and spills the sums
      }
      auto step = Decoder::read(steps.next());
      std::array<const float *, kRows> rows;
      QK_UNROLL
      for (int row = 0; row < kRows; ++row) {
        rows[row] = hidden_from_optimizer(x + row * x_stride);  // or each column gets a pointer
      }
      QK_UNROLL
      for (int column = 0; column < kStepColumns; ++column) {
        const Values w = decoder.decode(step, column);
        QK_UNROLL
        for (int row = 0; row < kRows; ++row) {
          Values &sum = chains[row][column % kChains];
          sum = multiply_add(w, Values::broadcast(rows[row][column]), sum);
        }
      }
    }
    const Values scales = decoder.scales(Values::load(&segment.scales[run * kStripRows]));
    QK_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Values sum = chains[row][0];
      QK_UNROLL
      for (int chain = 1; chain < kChains; ++chain) {
        sum = sum + chains[row][chain];
      }
      totals[row] = multiply_add(sum, scales, totals[row]);
    }
  }
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    totals[row].add_to(sums + row * kStripRows);
  }
}

template <typename Simd, typename Decoder>
void multiply_segment(const Segment &segment, const float *x, int64_t x_stride, int64_t rows,
                      float *sums) {
  for_each_row_block<Simd::kDirectRows>(rows, [&]<int kRows>(int64_t row) {
    multiply_rows<Simd, Decoder, kRows>(segment, x + row * x_stride, x_stride,
                                        sums + row * kStripRows);
  });
}

}  // namespace qk::cpu
