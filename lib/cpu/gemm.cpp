#include "lib/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>

#include "lib/cpu/element.h"

namespace qk::cpu {
namespace {

constexpr int64_t kMaxTaskRows = 48;
constexpr int64_t kRowMultiple = 6;  // the rows that a blocked kernel keeps in registers

// Each of a task's two buffers. They are small because the stack may be the caller's.
constexpr int64_t kBufferFloats = kMaxTaskRows * kMaxSpan;
using Buffer = std::array<float, kBufferFloats>;

constexpr float kHeadroom = 0x1p16F;  // more than a span of the largest codes adds up to

constexpr int64_t kTasksPerThread = 4;     // so that a thread that is late or slow delays little
constexpr int64_t kMinTaskWork = 1 << 16;  // multiplications; fewer do not pay for handing over

struct Range {
  int64_t first;
  int64_t size;
};

// Piece `index` of 0..total, cut every `size`.
Range piece(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min(size, total - index * size)};
}

// Of a product, counting stored columns.
struct Extents {
  int64_t inputs;
  int64_t outputs;
};

Extents extents_of(const WeightFormat &format, bool transposed) {
  return transposed ? Extents{format.n, format.stored_k} : Extents{format.stored_k, format.n};
}

// Beyond this, decoding once is faster.
int64_t max_direct_rows(const FormatTraits &traits, bool transposed) {
  if (transposed) {
    return 1;
  }
  return traits.decode_cost == DecodeCost::kLookups ? 4 : 8;
}

// With zeros for padding.
template <typename Element>
void gather(const void *source, const int32_t *columns, int64_t count, Element *gathered) {
  std::transform(columns, columns + count, gathered, [=](int32_t column) {
    return column == kPadding ? Element{0} : static_cast<const Element *>(source)[column];
  });
}

bool are_finite(std::span<const float> values) {
  return std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) == 0;
}

void scale(std::span<float> values, float factor) {
  for (float &value : values) {
    value *= factor;
  }
}

class Product {
 public:
  Product(const KernelSet &kernels, const PackedWeights &weights, const GemmCall &call,
          const GemmPlan &plan)
      : kernels_(kernels),
        multiply_strip_(kernels.of_format(weights.format.id)
                            .strip_kernel(weights.format, plan.method, call.transposed)),
        strips_(weights),
        input_map_(call.transposed ? nullptr : weights.column_map),
        output_map_(call.transposed ? weights.column_map : nullptr),
        call_(call),
        inputs_(round_up(extents_of(weights.format, call.transposed).inputs, kStepColumns)),
        slice_inputs_(plan.slice_inputs),
        is_direct_(plan.method == Method::kDirect) {}

  void compute(Range rows, Range outputs) const {
    alignas(64) Buffer x;
    alignas(64) Buffer sums;
    const int64_t stride = round_up(outputs.size, kStripRows);
    const std::span totals(sums.data(), rows.size * stride);
    multiply(rows, outputs, 1, x, totals);
    // A direct kernel sums x times whole codes before it scales them, which large x can overflow.
    if (is_direct_ && !are_finite(totals)) {
      multiply(rows, outputs, 1 / kHeadroom, x, totals);
      scale(totals, kHeadroom);
    }

    for (int64_t row = 0; row < rows.size; ++row) {
      if (output_map_ == nullptr) {
        store_y(rows.first + row, outputs, x, &sums[row * stride]);
      } else {
        scatter_y(rows.first + row, outputs, &sums[row * stride]);
      }
    }
  }

 private:
  // With x times `factor`.
  void multiply(Range rows, Range outputs, float factor, Buffer &x, std::span<float> sums) const {
    const int64_t stride = round_up(outputs.size, kStripRows);
    std::ranges::fill(sums, 0.0F);
    for (int64_t index = 0; index * slice_inputs_ < inputs_; ++index) {
      const Range slice = piece(index, slice_inputs_, inputs_);
      for (int64_t row = 0; row < rows.size; ++row) {
        stage_x(rows.first + row, slice, &x[row * slice.size]);
      }
      if (factor != 1) {
        scale(std::span(x).first(rows.size * slice.size), factor);
      }
      for (int64_t output = 0; output < stride; output += kStripRows) {
        multiply_strip_({.weights = &strips_,
                         .first_output = outputs.first + output,
                         .first_input = slice.first,
                         .inputs = slice.size,
                         .x_rows = rows.size,
                         .x = x.data(),
                         .sums = &sums[output],
                         .sums_stride = stride,
                         .next_words = words_after(outputs, output, slice)});
      }
    }
  }

  // What to prefetch while multiplying a slice for the 16 outputs from outputs.first + output.
  [[nodiscard]] const uint32_t *words_after(Range outputs, int64_t output, Range slice) const {
    const int64_t next_slice = slice.first + slice.size < inputs_ ? slice.first + slice.size : 0;
    if (call_.transposed) {
      return strips_.step(next_slice, outputs.first + output);
    }
    return output + kStripRows < outputs.size
               ? strips_.step(outputs.first + output + kStripRows, slice.first)
               : strips_.step(outputs.first, next_slice);
  }

  // Some inputs of a row of x, with zeros where W is padded.
  void stage_x(int64_t row, Range slice, float *staged) const {
    const Matrix &x = call_.x;
    if (input_map_ == nullptr) {
      const int64_t present = std::min(slice.size, x.columns - slice.first);
      kernels_.widen(element(x, row, slice.first), x.type, present, staged);
      std::fill(staged + present, staged + slice.size, 0.0F);
    } else if (x.type == DType::kFloat32) {
      gather(element(x, row, 0), input_map_ + slice.first, slice.size, staged);
    } else {
      // Gathers the bits, which leaves converting them to SIMD.
      std::array<uint16_t, kMaxSpan> gathered;
      for (int64_t index = 0; index * kMaxSpan < slice.size; ++index) {
        const Range run = piece(index, kMaxSpan, slice.size);
        gather(element(x, row, 0), input_map_ + slice.first + run.first, run.size, gathered.data());
        kernels_.widen(gathered.data(), x.type, run.size, staged + run.first);
      }
    }
  }

  void store_y(int64_t row, Range outputs, Buffer &scratch, float *sums) const {
    add_row(call_.bias, 0, outputs, scratch, sums);
    add_row(call_.addend, row, outputs, scratch, sums);
    kernels_.narrow(sums, outputs.size, call_.y.type, element(call_.y, row, outputs.first));
  }

  void scatter_y(int64_t row, Range outputs, const float *sums) const {
    for (int64_t output = 0; output < outputs.size; ++output) {
      const int32_t column = output_map_[outputs.first + output];
      if (column != kPadding) {
        const float bias = call_.bias.data != nullptr ? call_.bias.load(0, column) : 0;
        const float addend = call_.addend.data != nullptr ? call_.addend.load(row, column) : 0;
        call_.y.store(row, column, sums[output] + bias + addend);
      }
    }
  }

  void add_row(const Matrix &term, int64_t row, Range outputs, Buffer &scratch, float *sums) const {
    if (term.data != nullptr) {
      kernels_.widen(element(term, row, outputs.first), term.type, outputs.size, scratch.data());
      std::transform(sums, sums + outputs.size, scratch.begin(), sums, std::plus{});
    }
  }

  const KernelSet &kernels_;
  StripKernel multiply_strip_;
  Strips strips_;
  const int32_t *input_map_;
  const int32_t *output_map_;
  const GemmCall &call_;
  int64_t inputs_;
  int64_t slice_inputs_;
  bool is_direct_;
};

}  // namespace

GemmPlan plan_gemm(const WeightFormat &format, int64_t m, bool transposed, int threads,
                   bool batch_invariant) {
  const auto [inputs, outputs] = extents_of(format, transposed);
  const int64_t row_blocks = ceil_div(m, kMaxTaskRows);
  const int64_t rows = std::min(m, round_up(ceil_div(m, row_blocks), kRowMultiple));

  const int64_t strips = ceil_div(outputs, kStripRows);
  const int64_t to_balance = ceil_div(strips, ceil_div(threads * kTasksPerThread, row_blocks));
  const int64_t to_pay = ceil_div(kMinTaskWork, rows * kStripRows * inputs);
  const int64_t to_fit = kBufferFloats / (rows * kStripRows);
  const bool direct = !batch_invariant && m <= max_direct_rows(format.traits(), transposed);
  return {.method = direct ? Method::kDirect : Method::kBlocked,
          .task_rows = rows,
          .task_outputs = std::min(std::max(to_balance, to_pay), to_fit) * kStripRows,
          .slice_inputs = transposed ? kMaxSpan : kBufferFloats / (rows * kMaxSpan) * kMaxSpan};
}

void gemm(ThreadPool &pool, const KernelSet &kernels, const PackedWeights &weights,
          const GemmCall &call, bool batch_invariant) {
  const int64_t m = call.x.rows;
  const int64_t outputs = extents_of(weights.format, call.transposed).outputs;
  const GemmPlan plan =
      plan_gemm(weights.format, m, call.transposed, pool.threads(), batch_invariant);
  const Product product(kernels, weights, call, plan);
  // Neighbouring tasks share their rows of x, which are then in the cache.
  const int64_t across = ceil_div(outputs, plan.task_outputs);
  pool.parallel_for(ceil_div(m, plan.task_rows) * across, [&](int64_t task) {
    product.compute(piece(task / across, plan.task_rows, m),
                    piece(task % across, plan.task_outputs, outputs));
  });
}

}  // namespace qk::cpu
