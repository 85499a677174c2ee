#include "lib/cuda/gemm/transposed_plan.h"

#include <algorithm>
#include <ranges>

#include "lib/core/error.h"
#include "lib/cuda/gemm/fused_launch.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

using transposed::kXRows;

constexpr int kMaxSplits = 64;

int64_t staged_row_bytes(const WeightFormat &format) {
  return round_up(format.n, kBandRows) * int64_t{sizeof(uint16_t)};
}

int64_t sums_row_bytes(const WeightFormat &format) {
  return round_up(format.stored_k, kFinishedColumns) * int64_t{sizeof(float)};
}

int64_t rows_fitting(int64_t row_bytes) {
  return std::max<int64_t>(TransposedPlan::kBudget / row_bytes, 1);
}

// The smallest that covers the rows, or else the largest that the device has.
int task_x_rows(const DeviceLimits &device, const FormatTraits &traits, int64_t rows) {
  int chosen = 0;
  for (const int size : transposed::x_row_sizes(traits)) {
    if (chosen < rows && (device.has_wgmma || !transposed::uses_wgmma(size))) {
      chosen = size;
    }
  }
  return chosen;
}

int64_t ctas_on_busiest(const DeviceLimits &device, const TileLayout &layout, int64_t rows,
                        const transposed::Tiling &tiling) {
  return ceil_div(
      ceil_div(layout.tiles, tiling.task_tiles) * ceil_div(rows, tiling.x_rows) * tiling.splits,
      device.sm_count);
}

// More splits fill the card more evenly, but each has sums to write and to read again.
double estimate_cycles(const DeviceLimits &device, const TileLayout &layout, int64_t rows,
                       const transposed::Tiling &tiling, int resident) {
  constexpr double kSlabCycles = 300;     // to decode it
  constexpr double kSlabRowCycles = 2.5;  // and to multiply it by a row of x
  constexpr double kLoneCtaLoss = 0.6;    // a factor, for having nothing to overlap with
  constexpr double kStartSlabs = 3;       // what starting and ending a CTA costs
  constexpr double kSumsPerCycle = 300;   // for the whole card
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t busiest = ctas_on_busiest(device, layout, rows, tiling);
  const double slabs = real(busiest * tiling.task_tiles) *
                       (real(ceil_div(layout.bands, tiling.splits)) + kStartSlabs);
  const int64_t sums = tiling.splits == 1 ? 0 : rows * tiling.splits * layout.tiles * kTileColumns;
  return slabs * (kSlabCycles + kSlabRowCycles * tiling.x_rows) *
             (1 + kLoneCtaLoss * real(ceil_div(busiest, resident)) / real(busiest)) +
         real(sums) / kSumsPerCycle;
}

transposed::Tiling choose_tiling(const DeviceLimits &device, const WeightFormat &format,
                                 bool on_tensor_cores, int64_t rows) {
  const TileLayout layout(format);
  const int most_splits = static_cast<int>(std::clamp<int64_t>(
      rows_fitting(sums_row_bytes(format)) / rows, 1, std::min(layout.bands, kMaxSplits)));
  if (!on_tensor_cores) {
    constexpr int kResident = 6;  // CTAs, whatever the format
    const int64_t tasks = layout.tiles * ceil_div(rows, transposed::kFloatRows);
    const int64_t splits = int64_t{kResident} * device.sm_count / tasks;
    return {transposed::kFloatRows, 1,
            static_cast<int>(std::clamp<int64_t>(splits, 1, most_splits))};
  }

  transposed::Tiling tiling{task_x_rows(device, format.traits(), rows),
                            std::min(layout.tiles, transposed::kMaxTaskTiles)};
  if (transposed::uses_wgmma(tiling.x_rows) ||
      transposed::Memory(layout, tiling).total_bytes > device.shared_bytes) {
    tiling.task_tiles = 1;
  }
  const int resident = device.resident_ctas(transposed::Memory(layout, tiling).total_bytes,
                                            tiling.warpgroups() * kQuarters,
                                            transposed::max_registers(tiling.x_rows));
  tiling.splits = std::ranges::min(std::views::iota(1, most_splits + 1), {}, [&](int splits) {
    return estimate_cycles(device, layout, rows, {tiling.x_rows, tiling.task_tiles, splits},
                           resident);
  });
  // CTAs that start early go wherever there is room, and would crowd some SMs.
  if (const int64_t busiest = ctas_on_busiest(device, layout, rows, tiling);
      device.has_clusters && busiest < resident) {
    tiling.least_shared_bytes = device.shared_bytes_limiting(static_cast<int>(busiest));
  }
  return tiling;
}

// Nearly equal chunks of at most `most` rows, in whole tasks where they hold any.
int64_t even_chunk_rows(int64_t m, int64_t most) {
  const int64_t unit = most < kXRows.back() ? 1 : kXRows.back();
  const int64_t chunks = ceil_div(m, most / unit * unit);
  return std::min(round_up(ceil_div(m, chunks), unit), m);
}

void enqueue_on_tensor_cores(const PackedWeights &weights, const Matrix &x, int task_rows,
                             const Matrix &out, const transposed::Tiling &tiling,
                             const Launcher &launcher) {
  const TileLayout layout(weights.format);
  transposed::Args args{layout,
                        static_cast<const uint8_t *>(weights.payload),
                        weights.early_reads,
                        x,
                        task_rows,
                        out,
                        {layout, tiling}};
  if (transposed::uses_wgmma(tiling.x_rows)) {
    describe_panels(x, task_rows, args.x_map.data());
  }
  const Launch launch{.grid = dim3(ceil_div(layout.tiles, tiling.task_tiles), tiling.splits,
                                   ceil_div(out.rows, task_rows)),
                      .block = dim3(kWarpSize, kQuarters, tiling.warpgroups()),
                      .cluster = {},
                      .shared_bytes = args.memory.total_bytes,
                      .dependent = launcher.dependent};
  const Variant variant{x.type, ScaleMode::kGeneral, tiling.x_rows};
  launch_kernel(find_kernel(kernels_of(weights.format.id).transposed, variant), launch,
                launcher.stream, args);
}

void enqueue_in_float32(const PackedWeights &weights, const Matrix &x, const Matrix &out,
                        const transposed::Tiling &tiling, const Launcher &launcher) {
  const TileLayout layout(weights.format);
  const Launch launch{.grid = dim3(layout.tiles, tiling.splits, ceil_div(out.rows, tiling.x_rows)),
                      .block = dim3(kRunThreads),
                      .cluster = {}};
  launch_kernel(kernels_of(weights.format.id).transposed_float32, launch, launcher.stream,
                {layout, static_cast<const uint8_t *>(weights.payload), x, out});
}

}  // namespace

TransposedPlan::TransposedPlan(DeviceLimits device, const Problem &problem) {
  constexpr int64_t kMaxLaunchRows = int64_t{1} << 15;  // so that a grid can have a CTA for each
  const WeightFormat &format = problem.format;
  const bool has_panels = !problem.needs_exact_weights();
  stages_ = has_panels && !problem.x_aligned;
  // Only the family and the splits decide the order of a sum.
  device.has_wgmma = device.has_wgmma && !problem.batch_invariant;
  const int fixed_splits =
      problem.batch_invariant ? choose_tiling(device, format, has_panels, kXRows[0]).splits : 0;
  const bool may_be_direct =
      fixed_splits <= 1 && !format.has_column_map && !problem.adds &&
      (problem.y_type == problem.x_type || problem.y_type == DType::kFloat32);
  const int64_t row_bytes =
      std::max(stages_ ? staged_row_bytes(format) : 1,
               may_be_direct ? 1 : std::max(fixed_splits, 1) * sums_row_bytes(format));
  chunk_rows = even_chunk_rows(problem.m, std::min(rows_fitting(row_bytes), kMaxLaunchRows));
  tiling = choose_tiling(device, format, has_panels, chunk_rows);
  tiling.splits = problem.batch_invariant ? fixed_splits : tiling.splits;
  direct_ = may_be_direct && tiling.splits == 1;
  if (has_panels) {
    const int64_t m_tasks = ceil_div(chunk_rows, tiling.x_rows);
    panel_rows = static_cast<int>(ceil_div(chunk_rows, m_tasks));
    sums_at_ = stages_ ? chunk_rows * staged_row_bytes(format) : 0;
  }
  const char *family = transposed::uses_wgmma(tiling.x_rows) ? "wgmma" : "mma";
  summary = {
      .kernel =
          concat(stages_ ? "staging + " : "", "transposed ", has_panels ? family : "fma", " ",
                 format.traits().name, " ", problem.x_type, " ", tiling.task_tiles * kTileColumns,
                 "x", tiling.x_rows, ", n split ", tiling.splits, direct_ ? "" : " + finishing"),
      .launches = ceil_div(problem.m, chunk_rows) * (1 + (stages_ ? 1 : 0) + (direct_ ? 0 : 1)),
      .workspace_bytes =
          sums_at_ + (direct_ ? 0 : tiling.splits * chunk_rows * sums_row_bytes(format))};
}

void TransposedPlan::enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                                   const Launcher &launcher) const {
  const GemmCall &call = chunk.call;
  auto *workspace = static_cast<uint8_t *>(call.workspace);
  const int64_t columns = weights.format.stored_k;
  const Matrix sums{workspace + sums_at_, DType::kFloat32, call.x.rows, columns,
                    round_up(columns, kFinishedColumns)};
  const Matrix &out = direct_ ? call.y : sums;
  if (panel_rows == 0) {
    enqueue_in_float32(weights, call.x, out, tiling, launcher);
  } else {
    Matrix x = call.x;
    if (stages_) {
      x.data = workspace;
      x.row_stride = staged_row_bytes(weights.format) / int64_t{sizeof(uint16_t)};
      enqueue_staging({}, call.x, {}, x, launcher);  // a column map is about y here
    }
    enqueue_on_tensor_cores(weights, x, panel_rows, out, tiling, launcher);
  }
  if (!direct_) {
    enqueue_finishing({.epilogue = epilogue_of(weights.format, call),
                       .sums = sums,
                       .splits = tiling.splits,
                       .split_stride = sums.rows * sums.row_stride,
                       .column_map = weights.column_map},
                      launcher);
  }
}

int64_t TransposedPlan::workspace_bound(const WeightFormat &format, int64_t max_m) {
  const auto bound = [](int64_t rows, int64_t row_bytes) {
    return std::min(std::min(rows, TransposedPlan::kBudget) * row_bytes,
                    std::max(TransposedPlan::kBudget, row_bytes));
  };
  return bound(max_m, staged_row_bytes(format)) + bound(max_m * kMaxSplits, sums_row_bytes(format));
}

}  // namespace qk::cuda
