// A SliceProduct for many rows of x, where the FMAs are most of the work. Two strips are decoded
// once, into the first-level cache, and then multiplied as any float matrix would be:
//
//   codes -> weights -> a panel -> times one element of x -> sums of a row block -> product.sums
//
// Each sum adds its terms in the same order whatever the rows, so it is batch-invariant.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/row_blocks.h"
#include "lib/cpu/simd/segment_reader.h"

namespace qk::cpu {

inline constexpr int kStripFloats = kMaxSpan * kStripRows;

// The same cache line of many rows.
struct Lines {
  const char *next;
  const char *last;
  int64_t stride;
};

// Staging x would wait for memory as long as 40 outputs take to multiply. So the first blocks of a
// slice prefetch the next one's, a line in each pass of their loop.
template <typename Simd>
class NextX {
 public:
  static constexpr int kPassInputs = Simd::kBlockedStrips == 1 ? 4 : 2;

  explicit NextX(const Matrix &x) : x_(x), stride_(x.row_stride * size_of(x.type)) {}

  Lines for_a_block() {
    if (row_ >= x_.rows) {
      const auto *nearby = reinterpret_cast<const char *>(this);
      return {nearby, nearby, 0};
    }
    const char *first = static_cast<const char *>(x_.data) + byte_;
    const Lines lines{first + row_ * stride_, first + (x_.rows - 1) * stride_, stride_};
    byte_ += kCacheLine;
    if (byte_ >= x_.columns * size_of(x_.type)) {
      byte_ = 0;
      row_ += kMaxSpan / kPassInputs;
    }
    return lines;
  }

 private:
  Matrix x_;
  int64_t stride_;
  int64_t row_ = 0;
  int64_t byte_ = 0;
};

template <typename Simd, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_block(const float *weights, const float *x,
                                                    int64_t inputs, float *sums,
                                                    int64_t strip_stride, Lines next_x) {
  using Values = Column<Simd>;
  constexpr int kStrips = Simd::kBlockedStrips;
  constexpr int kUnrolled = NextX<Simd>::kPassInputs;
  std::array<std::array<Values, kStrips>, kRows> totals{};
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    QK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      __builtin_prefetch(sums + strip * strip_stride + row * kStripRows);
    }
  }
  const float *next_block = x + kRows * kMaxSpan;
  for (const float *end = x + inputs; x < end; next_block += kUnrolled * kRows) {
    prefetch(std::min(next_x.next, next_x.last));
    next_x.next += next_x.stride;
    QK_UNROLL
    for (int i = 0; i < kUnrolled * kRows; i += 16) {
      __builtin_prefetch(next_block + i);
    }
    QK_UNROLL
    for (int i = 0; i < kUnrolled; ++i, ++x, weights += kStripRows) {
      std::array<Values, kStrips> w;
      QK_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        w[strip] = Values::load(weights + strip * kStripFloats);
      }
      QK_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Values input = Values::broadcast(x[row * kMaxSpan]);
        QK_UNROLL
        for (int strip = 0; strip < kStrips; ++strip) {
          totals[row][strip] = multiply_add(w[strip], input, totals[row][strip]);
        }
      }
    }
  }
  QK_UNROLL
  for (int row = 0; row < kRows; ++row) {
    QK_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      totals[row][strip].add_to(sums + strip * strip_stride + row * kStripRows);
    }
  }
}

// A panel is [output / 16][input][16], from `output` on. Where it has only one strip, zeros in
// place of the other may be multiplied too, into sums that nobody reads.
template <typename Simd>
void multiply_panel(const SliceProduct &product, int64_t output, float *panel,
                    NextX<Simd> &next_x) {
  const int64_t outputs = std::min<int64_t>(kPanelOutputs, product.outputs.size - output);
  if (outputs < Simd::kBlockedStrips * kStripRows) {
    std::fill_n(panel + kStripFloats, kStripFloats, 0.0F);
  }
  for_each_row_block<Simd::kBlockedRows>(product.rows, [&]<int kRows>(int64_t row) {
    for (int64_t i = 0; i < outputs; i += Simd::kBlockedStrips * kStripRows) {
      multiply_block<Simd, kRows>(&panel[i * kMaxSpan], product.x + row * kMaxSpan,
                                  product.inputs.size,
                                  product.sums_at(output + i) + row * kStripRows,
                                  product.rows * kStripRows, next_x.for_a_block());
    }
  });
}

template <typename Simd>
void blocked_kernel(const SliceProduct &product) {
  const auto [outputs, inputs] = std::pair(product.outputs, product.inputs);
  SegmentReader<Simd> reader(*product.weights);
  NextX<Simd> next_x(product.next_x);
  alignas(64) std::array<float, kPanelOutputs * kMaxSpan> panel;
  for (int64_t output = 0; output < outputs.size; output += kPanelOutputs) {
    for (int64_t i = 0; i < std::min<int64_t>(kPanelOutputs, outputs.size - output);
         i += kStripRows) {
      const int64_t row = outputs.first + output + i;
      const Position next = output + kPanelOutputs < outputs.size
                                ? Position{row + kPanelOutputs, inputs.first}
                                : Position{outputs.first + i, product.next_input};
      product.format.decode(reader.read({row, inputs.first}, inputs.size, next),
                            &panel[i * kMaxSpan]);
    }
    multiply_panel<Simd>(product, output, panel.data(), next_x);
  }
}

}  // namespace qk::cpu
