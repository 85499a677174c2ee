// The planner needs no GPU, so these tests put it on several cards.

#include "lib/cuda/gemm/planner.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <sstream>

#include "bench/gemm/recorded_sweeps.h"
#include "lib/core/formats/integer.h"
#include "lib/cuda/gemm/fused_plan.h"
#include "lib/cuda/gemm/transposed_plan.h"
#include "tests/support/random.h"

namespace qk::cuda {
namespace {

using bench::kH100;
constexpr DeviceLimits kA100{108, 166912, 1446, false, false, {0, 108}};
constexpr DeviceLimits kL4{58, 101376, 147, false, false, {0, 58}};
// Clusters, but neither wgmma nor much shared memory; and a small partition of a Hopper card.
constexpr DeviceLimits kNewer{170, 101376, 744, true, false, {0, 170, 85, 54, 41, 33, 22, 22, 19}};
constexpr DeviceLimits kPartition{6, 232448, 211, true, true, {0, 6, 3, 2, 1, 1, 1, 0, 0}};
constexpr DeviceLimits kNoClusters{2, 232448, 211, true, true, {0, 2}};

// With float16 scales.
WeightFormat format_of(FormatId id, int64_t n, int64_t k, int span_columns) {
  return {.n = n, .k = k, .stored_k = k, .id = id, .scales = {span_columns, DType::kFloat16}};
}

Problem random_problem(test::Random &random) {
  const auto up_to = [&](int bits) { return random.integer(1, 1 << random.integer(0, bits)); };
  const int64_t k = up_to(27);
  const auto id = static_cast<FormatId>(random.integer(0, std::ssize(all_formats()) - 1));
  WeightFormat format = format_of(id, up_to(k > 1 << 15 ? 10 : 20), k, 0);
  format.scales.type = random.pick({DType::kFloat16, DType::kFloat32});
  if (format.traits().is_scalar()) {
    format.scales.span_columns = random.pick({0, 16, 32, 128});
    format.has_block_scales = format.scales.span_columns == 128;
  }
  if (format.traits().has_zero_point) {
    format.scales.offset_type = random.pick({DType::kNone, DType::kFloat32});
    format.scales.has_zeros = random.one_in(2);
  }
  return {.format = format,
          .x_type = random.pick({DType::kFloat16, DType::kBFloat16, DType::kFloat32}),
          .m = up_to(random.pick({6, 10, 30})),
          .x_aligned = !random.one_in(4),
          .x_precision = random.pick({XPrecision::kExact, format.traits().byte_x.precision})};
}

bool can_launch(const DeviceLimits &device, const TileLayout &layout, int64_t m,
                const gemv::Tiling &tiling) {
  return gemv::Memory(layout, tiling, m, 0).total_bytes <= device.shared_bytes &&
         tiling.warps() * kWarpSize * gemv::max_registers(tiling.x_rows, layout) <= 65536 &&
         tiling.k_slices <= layout.tiles && ceil_div(m, tiling.x_rows) <= 65535;
}

bool can_launch(const DeviceLimits &device, const TileLayout &layout, int64_t m,
                const mma::Tiling &tiling) {
  return mma::Memory(layout, tiling, m).total_bytes <= device.shared_bytes &&
         tiling.warps() * kWarpSize * mma::max_registers(tiling.x_rows) <= 65536 &&
         device.resident_clusters[tiling.cluster] > 0 && ceil_div(m, tiling.x_rows) <= 65535;
}

bool can_launch(const DeviceLimits &device, const TileLayout &layout, int64_t /*m*/,
                const wgmma::Tiling &tiling) {
  const int bands = tiling.k_slices * tiling.task_bands(layout);
  return device.has_wgmma &&
         device.resident_clusters[tiling.cluster * (tiling.paired ? 2 : 1)] > 0 &&
         wgmma::Memory(layout, tiling).total_bytes <= device.shared_bytes &&
         bands <= tiling.budget(layout).max_bands &&
         (!tiling.paired || (tiling.n_tasks % 2 == 0 && tiling.ctas % 2 == 0)) &&
         tiling.n_tasks <= layout.bands && tiling.k_slices * tiling.cluster <= layout.tiles &&
         std::min(tiling.x_stages, tiling.weight_stages) >= 2 &&
         tiling.x_stages % tiling.k_slices == 0 && tiling.weight_stages % tiling.k_slices == 0;
}

TEST_CASE("every candidate can be launched on its card", "[planner]") {
  test::Random random(1);
  for (int round = 0; round < 3000; ++round) {
    const DeviceLimits device = random.pick({kH100, kA100, kL4, kNewer, kPartition, kNoClusters});
    const Problem problem = random_problem(random);
    const TileLayout layout(problem.format);
    const FusedPlan plan(device, problem);
    const int64_t m = plan.chunk_rows * plan.staged_rows;
    CAPTURE(round, device.sm_count, problem.format.n, problem.format.k, m);
    const bool byte_x = takes_byte_x(device, problem.format, problem.x_type, problem.x_precision);
    const std::vector<Tiling> tilings = candidate_tilings(
        device, problem.format, m, {.exact = plan.staged_rows > 1, .byte_x = byte_x});
    REQUIRE(!tilings.empty());
    REQUIRE(std::ranges::all_of(tilings, [&](const Tiling &any) {
      return std::visit([&](const auto &tiling) { return can_launch(device, layout, m, tiling); },
                        any);
    }));
  }
}

TEST_CASE("the planner's choices are near the best of the recorded sweeps", "[planner]") {
  std::istringstream file(
#include "recorded_sweeps.inc"
  );
  const std::vector<bench::RecordedSweep> sweeps = bench::read_sweeps(file);
  REQUIRE(sweeps.size() > 100);
  double total = 0;
  for (const bench::RecordedSweep &sweep : sweeps) {
    const auto &chosen = sweep.choice({});
    CAPTURE(sweep.problem, chosen.name);
    CHECK(sweep.loss(chosen) < 1.2);
    CHECK(sweep.loss_by_rounding(chosen) < 0.03);
    total += sweep.loss(chosen);
  }
  CHECK(total < 1.04 * static_cast<double>(sweeps.size()));
}

TEST_CASE("an invariant plan adds in one order at every m", "[planner]") {
  test::Random random(5);
  for (int round = 0; round < 200; ++round) {
    const DeviceLimits device = random.pick({kH100, kA100, kL4, kNewer, kPartition, kNoClusters});
    Problem problem = random_problem(random);
    problem.batch_invariant = true;
    const TileLayout layout(problem.format);
    const Summation first = summation_of(FusedPlan(device, problem).tiling);
    const int splits = TransposedPlan(device, problem).tiling.splits;
    for (const int64_t m : {1, 7, 40, 5000}) {
      problem.m = m;
      CAPTURE(round, device.sm_count, problem.format.n, problem.format.k, m);
      const FusedPlan plan(device, problem);
      REQUIRE(summation_of(plan.tiling) == first);
      REQUIRE(std::visit(
          [&](const auto &tiling) {
            return can_launch(device, layout, plan.chunk_rows * plan.staged_rows, tiling);
          },
          plan.tiling));
      const TransposedPlan transposed(device, problem);
      REQUIRE(transposed.tiling.splits == splits);
      REQUIRE(transposed.summary.workspace_bytes <=
              TransposedPlan::workspace_bound(problem.format, m));
    }
  }
}

TEST_CASE("a norm takes no launch of its own up to eight rows", "[planner]") {
  for (const DeviceLimits &device : {kH100, kA100, kL4}) {
    for (int id = 0; id < std::ssize(all_formats()); ++id) {
      for (const int64_t m : {1, 8, 9}) {
        Problem problem{format_of(FormatId{id}, 1000, 2048, 0), DType::kFloat16, m, true};
        problem.gain_size = 4;
        problem.gain_aligned = problem.has_activation = true;
        CHECK(FusedPlan(device, problem).summary.launches == (m <= 8 ? 1 : 2));
        problem.format = format_of(FormatId{id}, 1000, 1 << 20, 0);  // too long for shared memory
        CHECK(FusedPlan(device, problem).summary.launches == 2);
      }
    }
  }
}

TEST_CASE("a workspace is within its bound and 256 MiB", "[planner]") {
  test::Random random(2);
  for (int round = 0; round < 3000; ++round) {
    const Problem problem = random_problem(random);
    const FusedPlan plan(kH100, problem);
    const int64_t bytes = plan.summary.workspace_bytes;
    CAPTURE(round, problem.format.k, problem.m);
    REQUIRE((bytes == 0) ==
            (problem.x_aligned && problem.x_type != DType::kFloat32 && !has_byte_x(plan.tiling)));
    REQUIRE(bytes <= FusedPlan::workspace_bound(problem.format, problem.m));
    REQUIRE((problem.format.k > 1 << 23 ||
             FusedPlan::workspace_bound(problem.format, kMaxBatch) <= 256 << 20));
  }
}

TEST_CASE("a transposed plan fits its card and its bound", "[planner]") {
  test::Random random(4);
  for (int round = 0; round < 3000; ++round) {
    const DeviceLimits device = random.pick({kH100, kA100, kL4, kNewer, kPartition, kNoClusters});
    Problem problem = random_problem(random);
    problem.y_type = random.pick({problem.x_type, DType::kBFloat16});
    const WeightFormat &format = problem.format;
    const int64_t m = problem.m;
    const TransposedPlan plan(device, problem);
    const TileLayout layout(format);
    CAPTURE(round, device.sm_count, format.n, format.k, m);
    REQUIRE(transposed::Memory(layout, plan.tiling).total_bytes <= device.shared_bytes);
    REQUIRE((device.has_wgmma || !transposed::uses_wgmma(plan.tiling.x_rows)));
    REQUIRE(plan.tiling.splits <= layout.bands);
    REQUIRE(plan.panel_rows <= plan.tiling.x_rows);
    REQUIRE(ceil_div(plan.chunk_rows, plan.tiling.x_rows) <= 65535);
    REQUIRE(plan.summary.workspace_bytes <= TransposedPlan::workspace_bound(format, m));
    REQUIRE(
        (format.k > 1 << 23 || TransposedPlan::workspace_bound(format, kMaxBatch) <= 256 << 20));
  }
}

TEST_CASE("every format gets wgmma at large m on Hopper", "[planner]") {
  for (int id = 0; id < std::ssize(all_formats()); ++id) {
    // In long groups, weights that 16 bits do not hold take the kernels that round none.
    const int span_columns = traits_of(FormatId{id}).exact_in_16_bits ? 0 : 64;
    const Problem problem{format_of(FormatId{id}, 5120, 5120, span_columns), DType::kFloat16, 1024,
                          true};
    CAPTURE(problem.format.traits().name);
    CHECK(std::holds_alternative<wgmma::Tiling>(FusedPlan(kH100, problem).tiling));
  }
}

TEST_CASE("x is staged unless both ends of its rows are aligned", "[planner]") {
  const auto is_staged = [](int64_t k, int64_t stride) {
    GemmCall call;
    call.x = {nullptr, DType::kFloat16, 3, k, stride};
    return FusedPlan(kH100, problem_of(format_of(id_of<Int4>(), 16, k, 0), call))
               .staged_row_stride != 0;
  };
  CHECK_FALSE(is_staged(8, 16));
  CHECK(is_staged(8, 9));
  CHECK(is_staged(1, 8));
}

TEST_CASE("the choice follows the card and m, whatever was planned before", "[planner]") {
  Problem problem{format_of(id_of<Int4>(), 5120, 5120, 128), DType::kFloat16, 1, true};
  const auto takes_wgmma = [&](const DeviceLimits &device, int64_t m) {
    problem.m = m;
    return plan_product({device}, problem)->summary.kernel.starts_with("wgmma");
  };
  CHECK_FALSE(takes_wgmma(kH100, 1));
  CHECK(takes_wgmma(kH100, 128));
  CHECK_FALSE(takes_wgmma(kA100, 128));
  CHECK(takes_wgmma(kH100, 128));
}

// Otherwise the same call could sum in another order, and give other bits, on another thread.
TEST_CASE("a plan does not depend on which weights a thread has met", "[planner]") {
  std::vector<Problem> problems;
  for (const int64_t n : {2048, 5120, 14336}) {
    for (const int span_columns : {0, 64, 128}) {
      for (const DType scale_type : {DType::kFloat16, DType::kFloat32}) {
        for (const DType offset_type : {DType::kNone, DType::kFloat16}) {
          WeightFormat format = format_of(id_of<Int4>(), n, 2048, 0);
          format.scales = {span_columns, scale_type, offset_type};
          problems.push_back({format, DType::kFloat16, 1, true});
        }
      }
    }
  }
  const auto kernel_of = [](const Problem &problem) {
    return plan_product({kH100}, problem)->summary.kernel;
  };
  for (const Problem &problem : problems) {
    REQUIRE(kernel_of(problem) == std::async(std::launch::async, kernel_of, problem).get());
  }
}

TEST_CASE("a card that reports no memory clock is planned as any other", "[planner]") {
  DeviceLimits thor{20, 232448, 0, true, false, {0, 20, 10, 6, 4, 4, 2, 2, 2}};
  const Problem problem{format_of(id_of<Int4>(), 4096, 4096, 128), DType::kFloat16, 8, true};
  for (const int clock : {0, 1575000}) {
    thor.memory_bytes_per_cycle = memory_bytes_per_cycle(thor.sm_count, clock, 0, 0);
    CHECK(std::get<gemv::Tiling>(FusedPlan(thor, problem).tiling).warps() >= 4);
  }
  CHECK(memory_bytes_per_cycle(132, 1980000, 2619000, 5120) == kH100.memory_bytes_per_cycle);
}

}  // namespace
}  // namespace qk::cuda
