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

constexpr float kHeadroom = 0x1p16F;  // more than a span of the largest codes adds up to

// A longer chain of roundings in one lane would cost a transposed product accuracy.
constexpr int64_t kMaxLaneInputs = 1024;
static_assert(kMaxDirectTransposedRows * kMaxLaneInputs <= kMaxDirectFloats);

// Of a row of x or y, converted at a time.
constexpr int64_t kRunFloats = 512;
using Run = std::array<float, kRunFloats>;

template <TaskLimits kLimits>
struct alignas(64) Buffers {
  union {
    std::array<float, kLimits.rows * kMaxSpan> x;
    std::array<Int8Group, kLimits.rows * kMaxSpan * sizeof(float) / sizeof(Int8Group)> int8_x;
  };
  alignas(64) std::array<float, kLimits.sums> sums;
};
static_assert(kStackLimits.rows * kMaxSpan == kMaxDirectFloats);

// The blocked transposed kernel takes 18 KiB more of the stack, so its tasks take that much less.
constexpr TaskLimits kStackLimitsBesideTwoPanels{16, 3 << 9};

// Calls visit(piece) for the pieces of `whole`, cut every `size`.
template <typename Visit>
void for_each_piece(Range whole, int64_t size, const Visit &visit) {
  for (int64_t first = whole.first; first < whole.end(); first += size) {
    visit(Range{first, std::min(size, whole.end() - first)});
  }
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

SliceKernel kernel_of(const KernelSet &kernels, Method method, bool transposed) {
  switch (method) {
    case Method::kDirect:
      return transposed ? kernels.transposed_direct : kernels.direct;
    case Method::kBlocked:
      return transposed ? kernels.transposed_blocked : kernels.blocked;
    default:
      return kernels.int8;
  }
}

class Product {
 public:
  Product(const KernelSet &kernels, const PackedWeights &weights, const GemmCall &call,
          Method method)
      : kernels_(kernels),
        method_(method),
        kernel_(kernel_of(kernels, method, call.transposed)),
        format_(kernels.of_format(weights.format.id).segments),
        strips_(weights),
        input_map_(call.transposed ? nullptr : weights.column_map),
        output_map_(call.transposed ? weights.column_map : nullptr),
        call_(call),
        inputs_(round_up(extents_of(weights.format, call.transposed).inputs, kStepColumns)) {}

  void run_task(Range rows, Range outputs, Scratch &scratch) const {
    if (method_ == Method::kBlocked && call_.transposed) {
      run_within<kStackLimitsBesideTwoPanels>(rows, outputs, scratch);
    } else {
      run_within<kStackLimits>(rows, outputs, scratch);
    }
  }

  // `rounded_x` is null, or has all the inputs of those rows.
  template <TaskLimits kLimits = kStackLimits>
  [[gnu::noinline]] void compute_on_stack(Range rows, Range outputs,
                                          const Int8Group *rounded_x = nullptr) const {
    Buffers<kLimits> buffers;
    compute(rows, outputs,
            {buffers.x.data(), buffers.int8_x.data(), buffers.sums.data(), rounded_x});
  }

  // Where the groups from an input on begin, in int8 x of so many rows.
  [[nodiscard]] int64_t group_index(int64_t input, int64_t rows) const {
    return ceil_div(input, int8_group_columns(strips_.format)) * rows;
  }

  void round_x(Range rows, Range slice, Int8Group *groups) const {
    for_each_piece(slice, kRunFloats, [&](Range run) {
      Int8Group *first = groups + group_index(run.first - slice.first, rows.size);
      for (int64_t row = 0; row < rows.size; ++row) {
        alignas(64) Run staged;
        stage_x(rows.first + row, run, staged.data());
        kernels_.round_x(staged.data(), run.size, strips_, first + row, rows.size);
      }
    });
  }

  [[nodiscard]] int64_t inputs() const { return inputs_; }

 private:
  // A view of Buffers.
  struct Memory {
    float *x;
    Int8Group *int8_x;
    float *sums;
    const Int8Group *rounded_x = nullptr;
  };

  // With no more of the stack than kLimits.
  template <TaskLimits kLimits>
  void run_within(Range rows, Range outputs, Scratch &scratch) const {
    const int64_t unit = output_unit(method_);
    if (rows.size <= kLimits.rows && rows.size * round_up(outputs.size, unit) <= kLimits.sums) {
      compute_on_stack<kLimits>(rows, outputs);
    } else if (const Scratch::Loan loan = scratch.borrow()) {
      auto *buffers = new (loan.get()) Buffers<kScratchLimits>;
      compute(rows, outputs, {buffers->x.data(), buffers->int8_x.data(), buffers->sums.data()});
    } else {
      for_each_piece(rows, kLimits.rows, [&](Range some_rows) {
        for_each_piece(
            outputs, kLimits.sums / some_rows.size / unit * unit,
            [&](Range some_outputs) { compute_on_stack<kLimits>(some_rows, some_outputs); });
      });
    }
  }

  void compute(Range rows, Range outputs, const Memory &memory) const {
    const std::span sums(memory.sums, rows.size * round_up(outputs.size, kStripRows));
    multiply(rows, outputs, 1, memory);
    // A direct kernel sums x times whole codes before it scales them, which large x can overflow.
    if (method_ == Method::kDirect && !are_finite(sums)) {
      multiply(rows, outputs, 1 / kHeadroom, memory);
      scale(sums, kHeadroom);
    }

    for (int64_t row = 0; row < rows.size; ++row) {
      for_each_piece(outputs, kRunFloats, [&](Range run) {
        float *gathered = memory.x;
        for (int64_t i = 0; i < run.size; i += kStripRows) {
          const int64_t output = run.first - outputs.first + i;
          std::copy_n(&sums[output * rows.size + row * kStripRows], kStripRows, gathered + i);
        }
        if (output_map_ == nullptr) {
          store_y(rows.first + row, run, gathered);
        } else {
          scatter_y(rows.first + row, run, gathered);
        }
      });
    }
  }

  // As many as keep x in the first-level cache.
  [[nodiscard]] int64_t slice_inputs(int64_t rows) const {
    if (method_ == Method::kBlocked) {
      return kMaxSpan;
    }
    if (call_.transposed) {
      return kMaxLaneInputs;
    }
    const auto span_bytes = static_cast<int64_t>(
        method_ == Method::kInt8 ? kMaxSpan / int8_group_columns(strips_.format) * sizeof(Int8Group)
                                 : kMaxSpan * sizeof(float));
    const int64_t budget = kMaxDirectFloats * sizeof(float);
    return std::max<int64_t>(budget / (rows * span_bytes), 1) * kMaxSpan;
  }

  // With x times `factor`.
  void multiply(Range rows, Range outputs, float factor, const Memory &memory) const {
    std::fill_n(memory.sums, rows.size * round_up(outputs.size, output_unit(method_)), 0.0F);
    const int64_t stride = slice_inputs(rows.size);
    for_each_piece({0, inputs_}, stride, [&](Range slice) {
      const Int8Group *int8_x = memory.int8_x;
      if (memory.rounded_x != nullptr) {
        int8_x = memory.rounded_x + group_index(slice.first, rows.size);
      } else if (method_ == Method::kInt8) {
        round_x(rows, slice, memory.int8_x);
      } else {
        for (int64_t row = 0; row < rows.size; ++row) {
          stage_x(rows.first + row, slice, memory.x + row * stride);
          if (factor != 1) {
            scale(std::span(memory.x + row * stride, slice.size), factor);
          }
        }
      }
      kernel_({.weights = &strips_,
               .format = format_,
               .outputs = {outputs.first, round_up(outputs.size, kStripRows)},
               .inputs = slice,
               .next_input = slice.end() < inputs_ ? slice.end() : 0,
               .rows = rows.size,
               .x = memory.x,
               .x_stride = stride,
               .int8_x = int8_x,
               .next_x = x_after(rows, slice),
               .sums = memory.sums});
    });
  }

  [[nodiscard]] Matrix x_after(Range rows, Range slice) const {
    if (method_ != Method::kBlocked || input_map_ != nullptr || slice.end() >= call_.x.columns) {
      return {};
    }
    const int64_t columns = std::min(slice.size, call_.x.columns - slice.end());
    return {element(call_.x, rows.first, slice.end()), call_.x.type, rows.size, columns,
            call_.x.row_stride};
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
      for_each_piece({0, slice.size}, kMaxSpan, [&](Range run) {
        gather(element(x, row, 0), input_map_ + slice.first + run.first, run.size, gathered.data());
        kernels_.widen(gathered.data(), x.type, run.size, staged + run.first);
      });
    }
  }

  void store_y(int64_t row, Range outputs, float *sums) const {
    add_row(call_.bias, 0, outputs, sums);
    add_row(call_.addend, row, outputs, sums);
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

  void add_row(const Matrix &term, int64_t row, Range outputs, float *sums) const {
    if (term.data != nullptr) {
      Run values;
      kernels_.widen(element(term, row, outputs.first), term.type, outputs.size, values.data());
      std::transform(sums, sums + outputs.size, values.begin(), sums, std::plus{});
    }
  }

  const KernelSet &kernels_;
  Method method_;
  SliceKernel kernel_;
  SegmentKernels format_;
  Strips strips_;
  const int32_t *input_map_;
  const int32_t *output_map_;
  const GemmCall &call_;
  int64_t inputs_;
};

// Piece `index` of 0..total, cut every `size`.
Range piece(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min(size, total - index * size)};
}

// Half 0 is whole units, or all there is. So half 1 may be empty.
Range half(Range whole, int64_t which, int64_t unit) {
  const int64_t first = std::min(round_up(ceil_div(whole.size, 2), unit), whole.size);
  return which == 0 ? Range{whole.first, first} : Range{whole.first + first, whole.size - first};
}

constexpr int64_t kLeastSplitRows = 16;  // with fewer, decoding is too much of the work
constexpr int64_t kScratchBytes = sizeof(Buffers<kScratchLimits>);

// False, with nothing done, if there is no room for enough rows.
bool multiply_with_shared_x(ThreadPool &pool, Scratch &scratch, const Product &product,
                            const GemmPlan &plan, int64_t m, int64_t outputs) {
  constexpr int64_t kRoundedInTask = 8 << 10;  // elements
  constexpr int64_t kEnoughRows = 8;
  const int64_t inputs = product.inputs();
  const int64_t fitting =
      kScratchBytes / int64_t{sizeof(Int8Group)} / product.group_index(inputs, 1);
  const Scratch::Loan loan =
      fitting >= std::min(m, kEnoughRows) ? scratch.borrow() : Scratch::Loan();
  if (!loan) {
    return false;
  }
  auto *groups = static_cast<Int8Group *>(loan.get());
  const int64_t blocks = ceil_div(m, std::min(plan.task_rows, fitting));
  for_each_piece({0, m}, ceil_div(m, blocks), [&](Range rows) {
    const int64_t width = round_up(kRoundedInTask / rows.size, kMaxSpan);
    pool.parallel_for(ceil_div(inputs, width), [&](int64_t task) {
      product.round_x(rows, piece(task, width, inputs),
                      groups + product.group_index(task * width, rows.size));
    });
    pool.parallel_for(ceil_div(outputs, plan.task_outputs), [&](int64_t task) {
      product.compute_on_stack(rows, piece(task, plan.task_outputs, outputs), groups);
    });
  });
  return true;
}

}  // namespace

Multiplier::Multiplier(ThreadPool &pool, const KernelSet &kernels, bool batch_invariant,
                       int scratch_buffers)
    : pool_(pool),
      kernels_(kernels),
      batch_invariant_(batch_invariant),
      scratch_(scratch_buffers, kScratchBytes) {}

GemmPlan Multiplier::plan(const WeightFormat &format, const GemmCall &call) const {
  return plan_gemm(
      format, {.m = call.x.rows,
               .transposed = call.transposed,
               .threads = pool_.threads(),
               .max_direct_rows = kernels_.max_direct_rows,
               .batch_invariant = batch_invariant_,
               .may_use_int8 = call.x_precision == XPrecision::kInt8 && kernels_.int8 != nullptr});
}

void Multiplier::multiply(const PackedWeights &weights, const GemmCall &call) {
  const int64_t m = call.x.rows;
  const int64_t outputs = extents_of(weights.format, call.transposed).outputs;
  const GemmPlan tasks = plan(weights.format, call);
  const Product product(kernels_, weights, call, tasks.method);
  if (tasks.shares_x && multiply_with_shared_x(pool_, scratch_, product, tasks, m, outputs)) {
    return;
  }
  // Neighbouring tasks share their rows of x, which are then in the cache.
  const int64_t across = ceil_div(outputs, tasks.task_outputs);
  const int64_t whole = ceil_div(m, tasks.task_rows) * across - tasks.split_tasks;
  pool_.parallel_for(whole + 4 * tasks.split_tasks, [&](int64_t index) {
    const int64_t quarter = index - whole;
    const int64_t task = quarter < 0 ? index : whole + quarter / 4;
    Range rows = piece(task / across, tasks.task_rows, m);
    Range columns = piece(task % across, tasks.task_outputs, outputs);
    if (quarter >= 0) {
      rows = half(rows, quarter % 2, kLeastSplitRows);
      columns = half(columns, quarter / 2 % 2, kPanelOutputs);
    }
    if (rows.size > 0 && columns.size > 0) {
      product.run_task(rows, columns, scratch_);
    }
  });
}

}  // namespace qk::cpu
