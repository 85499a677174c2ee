// A StripProduct for many rows of x, where the FMAs are most of the work. Some columns of the strip
// are decoded once, into the first-level cache, and then multiplied as any float matrix would be:
//
//   codes -> weights -> a buffer -> times one element of x -> sums of a row block -> product.sums
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/row_blocks.h"
#include "lib/cpu/simd/strip_reader.h"

namespace qk::cpu {

inline constexpr int kBufferInputs = kMaxSpan;
using Decoded = std::array<float, kBufferInputs * kStripRows>;

// Inputs begin..end of the product, one after another.
template <typename Simd, typename Decoder>
[[gnu::flatten, gnu::noinline]] void decode_buffer(const StripProduct &product, int64_t begin,
                                                   int64_t end, float *__restrict buffer) {
  const StripReader<Simd, Decoder> reader(product);
  for (int64_t column = begin; column < end;) {
    const auto span = reader.span_at(column);
    const int64_t run_end = std::min(column + reader.run_columns(), end);
    for (; column < run_end; column += kStepColumns) {
      auto step = reader.step_at(column);
      QK_UNROLL
      for (int i = 0; i < kStepColumns; ++i, buffer += kStripRows) {
        span.weights(step, i).store(buffer);
      }
    }
  }
}

template <typename Simd, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_buffer(const StripProduct &product, int64_t first_row,
                                                     int64_t begin, int64_t end,
                                                     const float *buffer) {
  using Values = Column<Simd>;
  const float *x = product.x + first_row * product.inputs;
  std::array<Values, kRows> sums{};
  for (int64_t column = begin; column < end; ++column, buffer += kStripRows) {
    const Values w = Values::load(buffer);
    QK_UNROLL
    for (int row = 0; row < kRows; ++row) {
      sums[row] = multiply_add(w, Values::broadcast(x[row * product.inputs + column]), sums[row]);
    }
  }
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    sums[row].add_to(product.sums + (first_row + row) * product.sums_stride);
  }
}

template <typename Simd>
void multiply_rows(const StripProduct &product, int64_t begin, int64_t end, const Decoded &buffer) {
  for_each_row_block<Simd::kBlockedRows>(product.x_rows, [&]<int kRows>(int64_t row) {
    multiply_buffer<Simd, kRows>(product, row, begin, end, buffer.data());
  });
}

template <typename Simd, typename Decoder>
void blocked_kernel(const StripProduct &product) {
  alignas(64) Decoded buffer;
  for (int64_t begin = 0; begin < product.inputs; begin += kBufferInputs) {
    const int64_t end = std::min(begin + kBufferInputs, product.inputs);
    decode_buffer<Simd, Decoder>(product, begin, end, buffer.data());
    multiply_rows<Simd>(product, begin, end, buffer);
  }
}

}  // namespace qk::cpu
