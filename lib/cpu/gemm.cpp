#include "lib/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>

namespace qk::cpu {
namespace {

constexpr int64_t kMaxDirectRows = 8;  // beyond this, decoding once is faster
constexpr int64_t kMaxTaskRows = 48;
constexpr int64_t kRowMultiple = 6;  // the rows that a blocked kernel keeps in registers

// Each of a task's two buffers. They are small because the stack may be the caller's.
constexpr int64_t kBufferFloats = kMaxTaskRows * kMaxSpan;
using Buffer = std::array<float, kBufferFloats>;

constexpr int64_t kTasksPerThread = 4;     // so that a thread that is late or slow delays little
constexpr int64_t kMinTaskWork = 1 << 16;  // multiplications; fewer do not pay for handing over

void *element(const Matrix &matrix, int64_t row, int64_t column) {
  return static_cast<std::byte *>(matrix.data) + matrix.index(row, column) * size_of(matrix.type);
}

struct Range {
  int64_t first;
  int64_t size;
};

// Piece `index` of 0..total, cut every `step`.
Range piece(int64_t index, int64_t step, int64_t total) {
  return {index * step, std::min(step, total - index * step)};
}

class Product {
 public:
  Product(const KernelSet &kernels, const PackedWeights &weights, const GemmCall &call,
          const GemmPlan &plan)
      : kernels_(kernels),
        multiply_panel_(kernels.panel_kernel(weights.format, plan.method)),
        panels_(weights),
        column_map_(weights.column_map),
        call_(call),
        slice_columns_(plan.slice_columns) {}

  void compute(Range rows, Range outputs) const {
    alignas(64) Buffer x;
    alignas(64) Buffer sums;
    const int64_t stride = round_up(outputs.size, kPanelRows);
    std::fill_n(sums.data(), rows.size * stride, 0.0F);

    const int64_t columns = padded_columns(panels_.format);
    for (int64_t index = 0; index * slice_columns_ < columns; ++index) {
      const Range slice = piece(index, slice_columns_, columns);
      for (int64_t row = 0; row < rows.size; ++row) {
        stage_x(rows.first + row, slice, &x[row * slice.size]);
      }
      for (int64_t output = 0; output < stride; output += kPanelRows) {
        const uint32_t *next_words =
            output + kPanelRows < stride
                ? panels_.word(outputs.first + output + kPanelRows, slice.first)
                : panels_.word(outputs.first, slice.first + slice.size);
        multiply_panel_({.weights = &panels_,
                         .first_row = outputs.first + output,
                         .first_column = slice.first,
                         .columns = slice.size,
                         .x_rows = rows.size,
                         .x = x.data(),
                         .sums = &sums[output],
                         .sums_stride = stride,
                         .next_words = next_words});
      }
    }

    for (int64_t row = 0; row < rows.size; ++row) {
      float *row_sums = &sums[row * stride];
      add_row(call_.bias, 0, outputs, x, row_sums);
      add_row(call_.addend, rows.first + row, outputs, x, row_sums);
      kernels_.narrow(row_sums, outputs.size, call_.y.type,
                      element(call_.y, rows.first + row, outputs.first));
    }
  }

 private:
  // Some stored columns of a row of x, with zeros where W is padded.
  void stage_x(int64_t row, Range slice, float *staged) const {
    const Matrix &x = call_.x;
    if (column_map_ == nullptr) {
      const int64_t present = std::min(slice.size, x.columns - slice.first);
      kernels_.widen(element(x, row, slice.first), x.type, present, staged);
      std::fill(staged + present, staged + slice.size, 0.0F);
      return;
    }
    // Gathers the bits, which leaves converting them to SIMD.
    const auto *source = static_cast<const uint16_t *>(element(x, row, 0));
    std::array<uint16_t, kMaxSpan> gathered;
    for (int64_t index = 0; index * kMaxSpan < slice.size; ++index) {
      const Range run = piece(index, kMaxSpan, slice.size);
      const int32_t *columns = column_map_ + slice.first + run.first;
      std::transform(columns, columns + run.size, gathered.begin(), [=](int32_t column) {
        return column == kPadding ? uint16_t{0} : source[column];
      });
      kernels_.widen(gathered.data(), x.type, run.size, staged + run.first);
    }
  }

  void add_row(const Matrix &term, int64_t row, Range outputs, Buffer &scratch, float *sums) const {
    if (term.data != nullptr) {
      kernels_.widen(element(term, row, outputs.first), term.type, outputs.size, scratch.data());
      std::transform(sums, sums + outputs.size, scratch.begin(), sums, std::plus{});
    }
  }

  const KernelSet &kernels_;
  PanelKernel multiply_panel_;
  Panels panels_;
  const int32_t *column_map_;
  const GemmCall &call_;
  int64_t slice_columns_;
};

}  // namespace

GemmPlan plan_gemm(const WeightFormat &format, int64_t m, int threads) {
  const int64_t row_blocks = ceil_div(m, kMaxTaskRows);
  const int64_t rows = std::min(m, round_up(ceil_div(m, row_blocks), kRowMultiple));

  const int64_t panels = panel_count(format);
  const int64_t to_balance = ceil_div(panels, ceil_div(threads * kTasksPerThread, row_blocks));
  const int64_t to_pay = ceil_div(kMinTaskWork, rows * kPanelRows * format.stored_k);
  const int64_t to_fit = kBufferFloats / (rows * kPanelRows);
  return {.method = m <= kMaxDirectRows ? Method::kDirect : Method::kBlocked,
          .task_rows = rows,
          .task_outputs = std::min(std::max(to_balance, to_pay), to_fit) * kPanelRows,
          .slice_columns = kBufferFloats / (rows * kMaxSpan) * kMaxSpan};
}

void gemm(ThreadPool &pool, const KernelSet &kernels, const PackedWeights &weights,
          const GemmCall &call) {
  const int64_t m = call.x.rows;
  const int64_t n = weights.format.n;
  const GemmPlan plan = plan_gemm(weights.format, m, pool.threads());
  const Product product(kernels, weights, call, plan);
  // Neighbouring tasks share their rows of x, which are then in the cache.
  const int64_t across = ceil_div(n, plan.task_outputs);
  pool.parallel_for(ceil_div(m, plan.task_rows) * across, [&](int64_t task) {
    product.compute(piece(task / across, plan.task_rows, m),
                    piece(task % across, plan.task_outputs, n));
  });
}

}  // namespace qk::cpu
