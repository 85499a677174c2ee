#include "lib/cuda/experts/moe_plan.h"

#include <algorithm>
#include <utility>

#include "kernels/experts/launch.h"
#include "lib/cuda/gemm/byte_x.h"

namespace qk::cuda {
namespace {

// Of a product's input, however it is staged.
int64_t input_row_bytes(const WeightFormat &format, int rows = 1) {
  return std::max(2 * rows * padded_columns(format.stored_k), ByteXRows::row_bytes(format));
}

// What the workspace holds for each choice.
struct RowBytes {
  int64_t x;
  int64_t output;
  int64_t h;
  int64_t staged_h;

  RowBytes(const WeightFormat &up, const WeightFormat &down, DType type, bool stages_h) {
    const int rows = type == DType::kFloat32 ? kTermRows : 1;
    x = input_row_bytes(up, rows);
    output = size_of(type) * padded_columns(down.n);
    h = size_of(type) * padded_columns(down.k);
    staged_h = stages_h ? input_row_bytes(down, rows) : 0;
  }

  // No choice makes more than one piece in a table.
  [[nodiscard]] int64_t all() const {
    return std::max(x, output) + h + staged_h + int64_t{2 * (sizeof(int32_t) + sizeof(Sweep))};
  }
};

// Sorting costs a kernel, and saves reading an expert again for each further choice of it.
bool sorting_pays(const DeviceLimits &device, const MoeProblem &problem, const Load &load) {
  constexpr double kSortCycles = 12000;
  constexpr int64_t kMostUnsorted = 256;  // choices, however small the experts are
  const auto bytes =
      static_cast<double>(TileLayout(problem.up).table_at + TileLayout(problem.down).table_at);
  const double repeats = load.choices() - load.touched();
  return repeats * bytes / device.memory_bytes_per_cycle > kSortCycles ||
         load.tokens * load.top_k > kMostUnsorted;
}

std::string describe(const GroupedStep &step) {
  return name_of(step.chosen.tiling, TileLayout(step.problem.format));
}

}  // namespace

int64_t padded_columns(int64_t columns) { return round_up(columns, experts::kThreadColumns); }

MoeProblem problem_of(const PackedExperts &experts, const MoeCall &call, bool batch_invariant) {
  return {.up = experts.up.first.format,
          .down = experts.down.first.format,
          .experts = experts.count,
          .id_count = call.routing.id_count,
          .top_k = call.top_k,
          .tokens = call.x.rows,
          .x_type = call.x.type,
          .x_is_ready =
              has_aligned_rows(call.x) && call.x.row_stride <= INT32_MAX && !experts.weighs_input,
          .batch_invariant = batch_invariant,
          .x_precision = call.x_precision};
}

int GroupedStep::most_pieces(int64_t choices) const {
  const int64_t most = problem.load.experts + choices * problem.x_rows / chosen.piece_rows;
  return static_cast<int>(problem.sorted ? std::min(most, choices) : choices);
}

MoePlan::MoePlan(const DeviceLimits &device, const MoeProblem &given, const ForcedMoe &forced)
    : sm_count(device.sm_count), problem(given) {
  const bool has_terms = problem.x_type == DType::kFloat32;
  up.stages = has_terms || problem.up.has_column_map || !problem.x_is_ready;
  down.stages =
      has_terms || problem.down.has_column_map || padded_columns(problem.down.k) != problem.down.k;
  // A token is quantized once for all its choices, which therefore cannot differ in their columns.
  const auto may_quantize = [&](const WeightFormat &format) {
    return !format.has_column_map &&
           takes_byte_x(device, format, problem.x_type, problem.x_precision);
  };
  const int64_t choice_bytes =
      RowBytes(problem.up, problem.down, problem.x_type, down.stages || may_quantize(problem.down))
          .all();
  chunk_tokens =
      equal_chunks(problem.tokens,
                   std::min<int64_t>(kBudget / choice_bytes, experts::kMaxChoices) / problem.top_k);

  const Load load{chunk_tokens, problem.top_k, problem.id_count, problem.experts};
  const bool sorted = up.stages || down.stages || problem.batch_invariant ||
                      forced.sorts.value_or(sorting_pays(device, problem, load));
  for (const auto &[step, format] : {std::pair(&up, problem.up), {&down, problem.down}}) {
    step->problem = {.format = format,
                     .load = load,
                     .x_rows = has_terms ? kTermRows : 1,
                     .exact = has_terms ||
                              (problem.x_type == DType::kFloat16 && format.has_wide_scales) ||
                              format.repeats_rounding_errors(),
                     .sorted = sorted,
                     .batch_invariant = problem.batch_invariant,
                     .byte_x = sorted && may_quantize(format),
                     .may_gather = sorted && step == &up && !up.stages};
    const std::vector<GroupedTiling> tilings = grouped_tilings(device, step->problem);
    step->chosen = tilings[(step == &up ? forced.up : forced.down) % tilings.size()];
    step->stages = step->stages || step->quantizes();
  }
}

// A piece's rows lie beyond the last choice's, since TMA is slow over rows past the edge.
MoeWorkspace MoePlan::workspace() const {
  const int64_t choices = chunk_tokens * problem.top_k;
  const RowBytes bytes(problem.up, problem.down, problem.x_type, down.stages);
  const int64_t tables = sorts() ? 1 : 0;
  const auto spare = [](const GroupedStep &step) {
    return step.chosen.piece_rows * input_row_bytes(step.problem.format);
  };
  int64_t end = 0;
  const auto take = [&end](int64_t size) {
    return std::exchange(end, end + round_up(size, kAllocationAlignment));
  };
  return {.up_sweeps = take(tables * up.most_pieces(choices) * int{sizeof(Sweep)}),
          .down_sweeps = take(tables * down.most_pieces(choices) * int{sizeof(Sweep)}),
          .rows = take(tables * choices * int{sizeof(int32_t)}),
          .tokens = take(up.chosen.gathers() ? choices * int{sizeof(int32_t)} : 0),
          .ends = take(std::max(tables * (choices * bytes.x + spare(up)), choices * bytes.output)),
          .h = take(choices * bytes.h + (down.stages ? 0 : spare(down))),
          .staged_h = take(down.stages ? choices * bytes.staged_h + spare(down) : 0),
          .end = end};
}

int64_t MoePlan::workspace_bound(const WeightFormat &up, const WeightFormat &down,
                                 int64_t max_tokens, int top_k) {
  const int64_t token_bytes = top_k * RowBytes(up, down, DType::kFloat32, true).all();
  const int64_t tokens = std::min<int64_t>(max_tokens, experts::kMaxChoices / top_k);
  const int64_t spare = wgmma::kXRows.back() * (input_row_bytes(up) + input_row_bytes(down));
  return std::min(tokens * token_bytes, std::max(kBudget, token_bytes)) + spare +
         int64_t{sizeof(MoeWorkspace) / sizeof(int64_t)} * kAllocationAlignment;
}

GemmSummary MoePlan::summarize() const {
  const int kernels = 3 + (sorts() ? 1 : 0) + (up.stages ? 1 : 0) + (down.stages ? 1 : 0);
  return {
      .kernel = concat(sorts() ? "sort + " : "", describe(up), " + ", describe(down)),
      .launches = ceil_div(problem.tokens, chunk_tokens) * kernels,
      .workspace_bytes = workspace().end,
      .x_precision = up.quantizes() || down.quantizes() ? problem.x_precision : XPrecision::kExact};
}

}  // namespace qk::cuda
