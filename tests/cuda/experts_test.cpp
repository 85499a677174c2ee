// What only the GPU has: both paths with every tiling, graphs, and offsets beyond 32 bits.

#include "tests/support/experts.h"

#include "kernels/experts/launch.h"
#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/experts/moe_plan.h"
#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

constexpr cuda::DeviceLimits kH100{132,  232448, 1693,
                                   true, true,   {0, 132, 66, 39, 30, 22, 17, 15, 15}};
constexpr cuda::DeviceLimits kL4{58, 101376, 147, false, false, {0, 58}};

TEST_CASE("sorted tasks cover each strip and row of x once, with its expert",
          "[planner][experts]") {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    const int piece_rows = random.pick({8, 24, 96, 256});
    const bool paired = random.one_in(2);
    const int n_tasks = static_cast<int>(random.integer(1, 3)) * (paired ? 2 : 1);
    std::vector<int> expert_of_row;
    std::vector<cuda::Sweep> sweeps(2000);
    const cuda::experts::SweepTable table{sweeps.data(), 2000, cuda::Divisor(piece_rows)};
    int pieces = 0;
    for (int expert = 0; expert < 5; ++expert) {
      const auto rows = static_cast<int>(random.integer(0, random.pick({0, 9, 300, 3000})));
      table.write(expert, static_cast<int>(expert_of_row.size()), rows, pieces);
      expert_of_row.insert(expert_of_row.end(), rows, expert);
      pieces += table.pieces_of(rows);
    }
    table.write_empty(pieces);
    const cuda::Scheduler scheduler(nullptr, cuda::Cut::evenly(n_tasks, n_tasks),
                                    cuda::Cut::every(1, 1), paired,
                                    {pieces + 1, piece_rows, 0, sweeps.data()});
    std::vector<int> visits(expert_of_row.size() * n_tasks);
    bool agrees = scheduler.task_at(0, pieces).is_empty();
    const auto visit = [&](const cuda::Task &task) {
      agrees &= task.x_rows <= piece_rows && task.first_y_row == task.first_x_row;
      for (int row = task.first_x_row; row < task.first_x_row + task.x_rows; ++row) {
        ++visits.at(row * n_tasks + task.first_strip);
        agrees &= task.bias_row == expert_of_row[row];
      }
    };
    for (uint32_t index = 0; scheduler.has_task(index); ++index) {
      visit(scheduler.task(index));
      visit(
          scheduler.task_at(static_cast<int>(index % n_tasks), static_cast<int>(index / n_tasks)));
      agrees &=
          !paired || scheduler.task(index).first_x_row == scheduler.task(index ^ 1).first_x_row;
    }
    REQUIRE(agrees);
    REQUIRE(std::ranges::count(visits, 2) == std::ssize(visits));
  }
}

TEST_CASE("any layer has a plan that fits its grid and its workspace's bound",
          "[planner][experts]") {
  Random random(2);
  const auto up_to = [&](int bits) { return random.integer(1, 1 << random.integer(0, bits)); };
  for (int round = 0; round < 400; ++round) {
    const int64_t hidden = up_to(15);
    const int64_t width = up_to(15);
    const FormatId id = format_named(random.pick({"int4", "int8"}));
    const ScaleFormat scales{random.pick({0, 32, 128}), DType::kFloat16};
    const auto experts = static_cast<int>(up_to(10));
    const cuda::MoeProblem problem{
        .up = {.n = 2 * width, .k = hidden, .stored_k = hidden, .id = id, .scales = scales},
        .down = {.n = hidden, .k = width, .stored_k = width, .id = id, .scales = scales},
        .experts = experts,
        .id_count = random.one_in(2) ? experts : static_cast<int>(up_to(20)),
        .top_k = static_cast<int>(up_to(5)),
        .tokens = up_to(random.pick({4, 12, 30})),
        .x_type = random.pick({DType::kFloat16, DType::kFloat32}),
        .x_is_ready = hidden % 8 == 0,
        .batch_invariant = random.one_in(4)};
    CAPTURE(round);
    const cuda::MoePlan plan(random.pick({kH100, kL4}), problem);
    const int64_t choices = plan.chunk_tokens * problem.top_k;
    const int64_t bound =
        cuda::MoePlan::workspace_bound(problem.up, problem.down, problem.tokens, problem.top_k);
    REQUIRE(plan.workspace().end <= bound);
    REQUIRE(bound <= 576 << 20);
    REQUIRE(choices <= cuda::experts::kMaxChoices);
    for (const cuda::GroupedStep *step : {&plan.up, &plan.down}) {
      REQUIRE(step->most_pieces(choices) <= 65535);
      REQUIRE(step->chosen.piece_rows % step->problem.x_rows == 0);
    }
  }
}

// On an H100, rounding x made 128 tokens of this layer 9% slower, and 512 tokens 14% faster.
TEST_CASE("experts round x only where that is faster", "[planner][experts]") {
  const auto format = [](int64_t n, int64_t k) {
    return WeightFormat{.n = n,
                        .k = k,
                        .stored_k = k,
                        .id = format_named("int4"),
                        .scales = {128, DType::kFloat16}};
  };
  for (const int64_t tokens : {128, 512}) {
    const cuda::MoePlan plan(kH100, {.up = format(28672, 4096),
                                     .down = format(4096, 14336),
                                     .experts = 8,
                                     .id_count = 8,
                                     .top_k = 2,
                                     .tokens = tokens,
                                     .x_type = DType::kBFloat16,
                                     .x_is_ready = true,
                                     .x_precision = XPrecision::kFp8});
    CHECK(plan.up.quantizes() == (tokens == 512));
    CHECK(plan.down.quantizes() == (tokens == 512));
  }
}

CUDA_TEST("experts are right on both paths, with any tiling", "[experts][forced]") {
  Random random(3);
  for (const bool wgmma : {true, false}) {
    cuda::ForcedMoe forced;
    qk_context own{cuda::make_backend({.wgmma = wgmma, .forced_moe = &forced})};
    for (const int64_t group_size : {-1, 32, 128}) {
      const PlainExperts plain({.count = 4,
                                .hidden = 264,
                                .width = 200,
                                .matrices = {.group_size = group_size},
                                .biases = group_size != 128});
      const OwnedExperts experts = plain.pack(&own);
      for (int round = 0; round < (wgmma ? 16 : 4); ++round) {
        const bool sorts = round % 4 != 0;
        forced = {.sorts = sorts, .up = random.bits(), .down = random.bits()};
        const int most_tokens = sorts ? random.pick({8, 100, is_brief() ? 400 : 2500}) : 8;
        const Moe moe(&own, experts.get(),
                      {.tokens = random.integer(1, most_tokens),
                       .x_type = random.pick({QK_FLOAT16, QK_BFLOAT16}),
                       .seed = random.bits()});
        auto plan = sized<qk_gemm_plan>();
        ok(qk_plan_moe(experts.get(), &moe.args, &plan));
        CAPTURE(group_size, moe.args.tokens, plan.kernel);
        const HostMatrix first = moe.run();
        CHECK(moe.fault(plain) == "");
        CHECK((is_brief() || moe.run() == first));
      }
    }
  }
}

// Many experts in the formats of `plain`, attached to a block of zeros.
struct DeclaredExperts {
  DeclaredExperts(qk_context *context, const PlainExperts &plain, int count) {
    auto up = sized<qk_weights_format>();
    auto down = sized<qk_weights_format>();
    ok(qk_plan_experts(context, &plain.args, nullptr, &up, &down));
    qk_experts_args args = plain.args;
    args.count = count;
    args.experts = nullptr;
    args.up_format = &up;
    args.down_format = &down;
    auto sizes = sized<qk_sizes>();
    ok(qk_query_experts_sizes(context, &args, 1, 1, &sizes));
    block = allocate(context, sizes.block_size);
    cuda_ok(cudaMemset(block.get(), 0, sizes.block_size));
    args.block = block.get();
    args.block_size = sizes.block_size;
    qk_experts *attached = nullptr;
    ok(qk_attach_experts(context, &args, nullptr, &attached));
    handle.reset(attached);
  }

  OwnedMemory block;
  OwnedExperts handle;
};

// Copies of one expert, since under a sanitizer packing so many would take minutes.
CUDA_TEST("the sort has room for 1024 experts and a top k of 32", "[experts]") {
  const PlainExperts plain({.count = 1, .hidden = 16, .width = 16});
  const DeclaredExperts all(context, plain, kMaxExperts);
  ok(qk_pack_expert(all.handle.get(), 0, plain.structs.data(), nullptr));
  const ExpertsSections &sections = all.handle->experts.sections();
  for (const ExpertsSections::Matrices &matrices : {sections.up, sections.down}) {
    for (int count = 1; count < kMaxExperts; count *= 2) {
      copy(context, all.block.get() + matrices.at(count), all.block.get() + matrices.first,
           count * matrices.stride);
    }
  }
  for (const int64_t tokens : {1, 70}) {
    Moe moe(context, all.handle.get(), {.tokens = tokens, .top_k = 32});
    static_cast<void>(moe.run());
    HostMatrix ids = moe.ids.initial();
    ids.fill([&](int64_t token, int64_t slot) { return std::min(ids.at(token, slot), 0.0); });
    moe.ids = {context, ids};
    CHECK(moe.fault(plain) == "");
  }
}

CUDA_TEST("a graph replays experts with new routing", "[experts][graph]") {
  const PlainExperts plain({});
  const OwnedExperts experts = plain.pack(context);
  const OwnedStream stream = create_stream(context);
  for (const int64_t tokens : {1, 300}) {
    Moe moe(context, experts.get(), {.tokens = tokens});
    moe.args.workspace = nullptr;
    moe.args.workspace_size = 0;
    const Graph graph(stream.get(), [&] {
      moe.enqueue(stream.get());
      moe.enqueue(stream.get());
    });
    for (const int id : {4, -1, 0}) {
      const HostMatrix ids = constant_matrix(QK_INT32, tokens, 2, id);
      copy(context, moe.ids.data(), ids.bytes.data(), std::ssize(ids.bytes));
      moe.y.reset();
      graph.run();
      CHECK(moe.fault(plain) == "");
    }
  }
}

// The last token has the last expert alone, whose values are those of `last`.
void check_last_token(qk_context *context, const qk_experts *experts, const PlainExperts &last,
                      int64_t tokens) {
  Moe one(context, experts, {.tokens = 1, .top_k = 1});
  one.args.ids = (one.ids = {context, constant_matrix(QK_INT32, 1, 1, 0)}).data();
  const int64_t row_bytes = 2 * last.spec.hidden;
  const OwnedMemory x = allocate(context, tokens * row_bytes);
  const OwnedMemory y = allocate(context, tokens * row_bytes);
  const OwnedMemory weights = allocate(context, tokens * 8 * int{sizeof(float)});
  std::vector<int32_t> chosen(tokens * 8, 0);
  std::fill(chosen.end() - 8, chosen.end() - 1, -1);
  chosen.back() = info_of(experts).count - 1;
  const OwnedMemory ids = allocate(context, tokens * 8 * int{sizeof(int32_t)});
  copy(context, ids.get(), chosen.data(), tokens * 8 * int{sizeof(int32_t)});
  copy(context, x.get() + (tokens - 1) * row_bytes, one.x.data(), row_bytes);
  copy(context, weights.get() + (tokens * 8 - 1) * sizeof(float), one.weights.data(),
       sizeof(float));

  auto args = sized<qk_moe_args>();
  args.x_type = QK_FLOAT16;
  args.id_type = QK_INT32;
  args.top_k = 8;
  args.tokens = tokens;
  args.x = x.get();
  args.ids = ids.get();
  args.weights = weights.get();
  args.y = y.get();
  ok(qk_moe(experts, &args, nullptr));
  copy(context, one.y.data(), y.get() + (tokens - 1) * row_bytes, row_bytes);
  CHECK(one.fault(last) == "");
}

CUDA_TEST("the last of 56,000 tokens is right", "[experts][heavy]") {
  const PlainExperts plain({.count = 1, .hidden = 7168, .width = 64});
  check_last_token(context, plain.pack(context).get(), plain, 56000);
}

CUDA_TEST("the last of 512 experts of 2048 x 4096 is right", "[experts][heavy]") {
  const PlainExperts plain({.count = 1, .hidden = 4096, .width = 2048});
  const DeclaredExperts all(context, plain, 512);
  ok(qk_pack_expert(all.handle.get(), 511, plain.structs.data(), nullptr));
  check_last_token(context, all.handle.get(), plain, 1);
  check_last_token(context, all.handle.get(), plain, 100);
}

}  // namespace
}  // namespace qk::test
