// A StripProduct for few rows of x, where decoding is most of the work. Weights never leave the
// registers, and the scale multiplies the sums once a run instead of every weight:
//
//   codes -> q - z -> times one element of x -> sums of a run -> times the scale -> product.sums
//
// Weights with offsets are decoded whole. Adding offset * sum(x) to each run would be cheaper, but
// inaccurate wherever an offset cancels a scaled code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/row_blocks.h"
#include "lib/cpu/simd/strip_reader.h"

namespace qk::cpu {

// The product comes by value, so that the compiler knows that storing sums cannot change it.
template <typename Simd, typename Decoder, bool kOffsets, int kRows>
[[gnu::flatten, gnu::noinline]] void direct_rows(const StripProduct product, int64_t first_row) {
  using Values = Column<Simd>;
  // Very few rows take turns between two sums, or each FMA would wait for the one before.
  constexpr int kChains = 2 * kRows <= Simd::kDirectRows ? 2 : 1;
  const StripReader<Simd, Decoder> reader(product);
  const int64_t run = reader.run_columns();
  const float *x = product.x + first_row * product.inputs;

  // Apart from product.sums, so that no chain of roundings grows with the number of runs in k.
  std::array<Values, kRows> totals{};
  for (int64_t begin = 0; begin < product.inputs; begin += run) {
    const int64_t end = std::min(begin + run, product.inputs);
    const auto span = reader.span_at(begin);
    std::array<std::array<Values, kChains>, kRows> sums{};
    for (int64_t column = begin; column < end; column += kStepColumns) {
      auto step = reader.step_at(column);
      QK_UNROLL
      for (int i = 0; i < kStepColumns; ++i) {
        const Values w = kOffsets ? span.weights(step, i) : span.decoder.decode(step, i);
        QK_UNROLL
        for (int row = 0; row < kRows; ++row) {
          Values &sum = sums[row][i % kChains];
          sum = multiply_add(w, Values::broadcast(x[row * product.inputs + column + i]), sum);
        }
      }
    }
    QK_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Values sum = kChains == 1 ? sums[row].front() : sums[row].front() + sums[row].back();
      totals[row] = kOffsets ? sum + totals[row] : multiply_add(sum, span.scales, totals[row]);
    }
  }
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    totals[row].add_to(product.sums + (first_row + row) * product.sums_stride);
  }
}

template <typename Simd, typename Decoder, bool kOffsets>
void direct_kernel(const StripProduct &product) {
  for_each_row_block<Simd::kDirectRows>(product.x_rows, [&]<int kRows>(int64_t row) {
    direct_rows<Simd, Decoder, kOffsets, kRows>(product, row);
  });
}

}  // namespace qk::cpu
