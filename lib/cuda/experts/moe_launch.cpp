// Launches the kernels of a MoePlan.

#include <algorithm>

#include "kernels/experts/launch.h"
#include "lib/cuda/experts/moe_plan.h"
#include "lib/cuda/gemm/byte_x.h"
#include "lib/cuda/gemm/fused_launch.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

class ChunkLaunch {
 public:
  ChunkLaunch(const MoePlan &plan, const PackedExperts &experts, const MoeCall &call,
              const Launcher &launcher)
      : plan_(plan), experts_(experts), call_(call), launcher_(launcher), at_(plan.workspace()) {
    rows_.of_choice = plan.sorts() ? place<int32_t>(at_.rows) : nullptr;
  }

  void enqueue() const {
    const Matrix h = for_choices(at_.h, experts_.width());
    const Matrix outputs = for_choices(at_.ends, experts_.hidden());
    if (plan_.sorts()) {
      sort(plan_.up.stages || plan_.up.chosen.gathers() ? Matrix{} : input_of(plan_.up, at_.ends));
    }
    multiply(plan_.up, experts_.up, call_.x, at_.ends, h);
    multiply(plan_.down, experts_.down, h, plan_.down.stages ? at_.staged_h : at_.h, outputs);
    combine(outputs);
  }

 private:
  template <typename Element>
  [[nodiscard]] Element *place(int64_t offset) const {
    return reinterpret_cast<Element *>(static_cast<char *>(call_.workspace) + offset);
  }

  [[nodiscard]] Matrix for_choices(int64_t offset, int64_t columns) const {
    return {place<char>(offset), call_.x.type, call_.choices(), columns, padded_columns(columns)};
  }

  // With the spare rows.
  [[nodiscard]] Matrix input_of(const GroupedStep &step, int64_t offset) const {
    const int x_rows = step.problem.x_rows;
    const int64_t columns = step.problem.format.stored_k;
    return {place<char>(offset), x_rows > 1 ? DType::kBFloat16 : call_.x.type,
            call_.choices() * x_rows + step.chosen.piece_rows, columns, padded_columns(columns)};
  }

  [[nodiscard]] experts::SweepTable table_of(const GroupedStep &step) const {
    return {place<Sweep>(&step == &plan_.up ? at_.up_sweeps : at_.down_sweeps),
            step.most_pieces(call_.choices()), Divisor(step.chosen.piece_rows)};
  }

  // Null unless the product gathers its x.
  [[nodiscard]] int32_t *tokens_for(const GroupedStep &step) const {
    return step.chosen.gathers() ? place<int32_t>(at_.tokens) : nullptr;
  }

  template <typename Args>
  void launch_for_rows(Kernel<Args> kernel, int64_t rows, int64_t columns, const Args &args) const {
    const dim3 grid(rows,
                    ceil_div(columns, int64_t{experts::kRowThreads} * experts::kThreadColumns));
    launch_kernel(kernel, {grid, dim3(experts::kRowThreads), {}, 0, launcher_.dependent},
                  launcher_.stream, args);
  }

  void sort(const Matrix &sorted) const {
    const int64_t tokens = call_.x.rows;
    const auto cta_tokens = static_cast<int>(
        std::min<int64_t>(ceil_div(tokens, plan_.sm_count), experts::kSortThreads / call_.top_k));
    const experts::SortArgs args{
        call_,  cta_tokens,           plan_.up.problem.x_rows,
        rows_,  table_of(plan_.up),   table_of(plan_.down),
        sorted, tokens_for(plan_.up), Divisor(ceil_div(call_.x.columns, experts::kThreadColumns))};
    launch_kernel(experts::sort_kernel(),
                  {dim3(ceil_div(tokens, cta_tokens)),
                   dim3(experts::kSortThreads),
                   {},
                   0,
                   launcher_.dependent},
                  launcher_.stream, args);
  }

  // Gives the product its x: that of the call, or h, as it lies at an offset once it is staged.
  void provide_input(const GroupedStep &step, const Projection &weights, const Matrix &from,
                     int64_t offset, Product &product) const {
    const bool is_up = &step == &plan_.up;
    const int top_k = is_up ? call_.top_k : 0;
    const Matrix factors = is_up && experts_.weighs_input ? call_.weights : Matrix{};
    if (step.quantizes()) {
      const ByteXRows rows(step.problem.format, place<char>(offset),
                           call_.choices() + step.chosen.piece_rows);
      enqueue_quantizing(
          weights.first, from, {}, rows, launcher_,
          step.chosen.gathers() ? Choices{} : Choices{rows_.of_choice, top_k, factors});
      rows.replace_x(product);
      return;
    }
    product.x = is_up && (!plan_.sorts() || step.chosen.gathers()) ? from : input_of(step, offset);
    if (step.stages) {
      launch_for_rows(experts::stage_kernel(), call_.choices(), product.x.columns,
                      {call_.routing, rows_, from, top_k, factors, weights.first.column_map,
                       weights.stride / int{sizeof(int32_t)}, product.x});
    }
  }

  void multiply(const GroupedStep &step, const Projection &weights, const Matrix &from,
                int64_t input_at, const Matrix &y) const {
    const bool is_up = &step == &plan_.up;
    const WeightFormat &format = weights.first.format;
    const GemmCall call{.x = call_.x,
                        .y = y,
                        .bias = weights.biases,
                        .addend = {},
                        .activation = is_up ? experts_.activation : Activation{}};
    // Any kernel but the first has waited for the routing, and for any writer of the block.
    Product product{TileLayout(format), !is_up || step.stages, {}, epilogue_of(format, call)};
    provide_input(step, weights, from, input_at, product);
    const experts::SweepTable table = table_of(step);
    const Routes routes{.pieces = table.pieces,
                        .piece_rows = step.chosen.piece_rows,
                        .payload_stride = weights.stride,
                        .sweeps = plan_.sorts() ? table.sweeps : nullptr,
                        .x_rows = tokens_for(step),
                        .routing = call_.routing,
                        .choices_per_x_row = Divisor(is_up ? call_.top_k : 1)};
    enqueue_product(weights.first, product, step.chosen.tiling, launcher_, routes);
  }

  void combine(const Matrix &outputs) const {
    experts::CombineArgs args{call_, rows_, outputs, false};
    if (experts_.weighs_input) {
      args.call.weights = {};
    }
    args.in_pieces = call_.y.type == outputs.type && outputs.columns == outputs.row_stride &&
                     has_aligned_rows(call_.y) &&
                     (call_.addend.data == nullptr || has_aligned_rows(call_.addend));
    launch_for_rows(experts::combine_kernel(outputs.type), call_.y.rows, outputs.columns, args);
  }

  const MoePlan &plan_;
  const PackedExperts &experts_;
  const MoeCall &call_;
  const Launcher &launcher_;
  MoeWorkspace at_;
  experts::Rows rows_;
};

}  // namespace

void MoePlan::enqueue(const PackedExperts &experts, const MoeCall &call,
                      const Launcher &launcher) const {
  for (int64_t first = 0; first < call.x.rows; first += chunk_tokens) {
    ChunkLaunch(*this, experts, call.chunk(first, chunk_tokens), launcher).enqueue();
  }
}

}  // namespace qk::cuda
