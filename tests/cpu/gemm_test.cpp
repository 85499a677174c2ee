// Each kernel of each instruction set, at the edges of its steps, slices and tasks.

#include "lib/cpu/gemm.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <string>
#include <vector>

#include "tests/cpu/contexts.h"
#include "tests/support/product.h"

namespace qk::test {
namespace {

constexpr int64_t kDirectM = 3;
constexpr int64_t kBlockedM = 53;

// In float32, whose bounds leave a fault the least room.
std::vector<CallSpec> every_method() {
  return in_both_directions({{.m = 1, .x_type = QK_FLOAT32},
                             {.m = kDirectM, .x_type = QK_FLOAT32},
                             {.m = 7, .x_type = QK_FLOAT32},
                             {.m = kBlockedM, .x_type = QK_FLOAT32}});
}

TEST_CASE("the plan names the instruction set and the method", "[cpu][gemm]") {
  std::string lacking;
  for (const auto &[instructions, name] : kInstructionSets) {
    if (cpu::kernels_for(instructions) == nullptr) {
      lacking += std::string(" ") + name;
      continue;
    }
    const auto context = cpu_context(1, instructions);
    const auto weights = pack(context.get(), random_weights({}));
    const auto kernel = [&](const CallSpec &call) {
      const Product product(context.get(), weights.get(), call);
      return std::string(plan_of(weights.get(), product.args).kernel);
    };
    CHECK(kernel({.m = kDirectM}) == name + std::string(" direct int4"));
    CHECK(kernel({.m = kBlockedM}) == name + std::string(" blocked int4"));
    CHECK(kernel({.m = 1, .transposed = true}) == name + std::string(" direct transposed int4"));
  }
  if (!lacking.empty()) {
    WARN("No test can run the kernels of instruction sets that this processor lacks:" << lacking);
  }
}

TEST_CASE("CPU kernels multiply every number of rows", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  std::vector<CallSpec> calls;
  for (int64_t m = 1; m <= 100; m += m < 26 ? 1 : 11) {
    calls.push_back({.m = m});
  }
  for (const int bits : kEveryWidth) {
    for (const qk_dtype offset_type : {0, int{QK_FLOAT16}}) {
      check_products(context.get(), {.n = 37, .k = 200, .bits = bits, .offset_type = offset_type},
                     in_both_directions(calls));
    }
  }
}

TEST_CASE("CPU kernels read every kind of span", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  const int bits = GENERATE(2, 3, 4, 5, 6, 8);
  const int64_t group_size = GENERATE(16, 32, 64, 128, 24, int{QK_PER_CHANNEL});
  for (const qk_dtype type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
    WeightsSpec spec{.n = 19, .k = 333, .bits = bits, .group_size = group_size, .scale_type = type};
    const std::vector<CallSpec> calls = every_method();
    check_products(context.get(), spec, calls);
    spec.zeros = Zeros::kInteger;
    check_products(context.get(), spec, calls);
    spec.offset_type = type;
    check_products(context.get(), spec, calls);
  }
}

TEST_CASE("CPU kernels decode every codebook", "[cpu][gemm][codebook]") {
  const auto context = cpu_context(2, each_instruction_set());
  for (const qk_codebook codebook : kEveryCodebook) {
    check_products(context.get(), {.n = 150, .k = 328, .codebook = codebook}, every_method());
  }
}

TEST_CASE("residuals that cancel their values give exact zeros on the CPU", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  PlainWeights plain = random_weights({.codebook = QK_CODEBOOK_E8P12_RVQ4B});
  // Every value is 1/4 and every residual is -3/4.
  plain.codes.fill([](int64_t, int64_t) { return 0x00fe0001; });
  plain.residual_scale = 3;
  REQUIRE(plain.at(0, 0) == 0);
  const auto weights = pack(context.get(), plain);
  for (const CallSpec &call : every_method()) {
    const HostMatrix y = Product(context.get(), weights.get(), call).run();
    CHECK((y == constant_matrix(QK_FLOAT32, y.rows, y.columns, 0)));
  }
}

TEST_CASE("CPU tasks cover many slices and strips", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  const std::vector<CallSpec> calls = every_method();
  check_products(context.get(), {.n = 20, .k = 13001}, calls);
  check_products(context.get(), {.n = 20, .k = 13001, .g_idx = GroupIndex::kUnequal}, calls);
  for (const int64_t group_size : {16, 32}) {  // the most runs in a segment
    check_products(context.get(), {.n = 20, .k = 2040, .group_size = group_size}, calls);
  }
  check_products(context.get(), {.n = 60001, .k = 17}, calls);
  check_products(context.get(), {.n = 300, .k = 150}, in_both_directions({{.m = 260}}));
}

TEST_CASE("CPU kernels convert every type, at any alignment", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  const qk_dtype x_type = GENERATE(as<qk_dtype>{}, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32);
  const qk_dtype y_type = GENERATE(as<qk_dtype>{}, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32);
  check_product(context.get(), {.n = 43, .k = 75},
                {.x_type = x_type,
                 .y_type = y_type,
                 .bias_type = y_type,
                 .addend = Addend::kInPlace,
                 .x_gap = 3,
                 .y_gap = 5,
                 .x_shift = 1,
                 .y_shift = 1});
}

TEST_CASE("a CPU product has the same bits with any number of threads", "[cpu][gemm][threads]") {
  const CallSpec call = GENERATE(from_range(every_method()));
  const PlainWeights plain = random_weights({.n = 1000, .k = 700, .group_size = 64});
  const auto product_with = [&](int threads) {
    const auto context = cpu_context(threads);
    const auto weights = pack(context.get(), plain);
    return Product(context.get(), weights.get(), call).run();
  };
  const HostMatrix alone = product_with(1);
  for (const int threads : {2, 3, 16}) {
    CAPTURE(call, threads);
    CHECK((product_with(threads) == alone));
  }
}

TEST_CASE("a task that finds no scratch gives the same bits on its stack", "[cpu][gemm]") {
  const Instructions instructions = each_instruction_set();
  const auto context = cpu_context(1, instructions);
  const auto weights = pack(context.get(), random_weights({.n = 200, .k = 208, .group_size = 16}));
  cpu::ThreadPool pool({.count = 1});
  for (const auto &kind : {std::pair{false, XPrecision::kExact},
                           {false, XPrecision::kInt8},
                           {true, XPrecision::kExact}}) {
    const bool transposed = kind.first;
    HostMatrix x = random_matrix(QK_FLOAT32, 90, transposed ? 200 : 208, 1);
    const auto product_with = [&](int buffers) {
      HostMatrix y = blank_matrix(QK_FLOAT32, x.rows, transposed ? 208 : 200);
      GemmCall call;
      call.x = dense_matrix(x.bytes.data(), DType::kFloat32, x.rows, x.columns);
      call.y = dense_matrix(y.bytes.data(), DType::kFloat32, y.rows, y.columns);
      call.transposed = transposed;
      call.x_precision = kind.second;
      cpu::Multiplier(pool, *cpu::kernels_for(instructions), false, buffers)
          .multiply(weights->weights.packed(), call);
      return y;
    };
    CHECK((product_with(0) == product_with(1)));
  }
}

TEST_CASE("offsets that cancel the scaled codes give exact zeros on the CPU", "[cpu][gemm]") {
  const auto context = cpu_context(2, each_instruction_set());
  PlainWeights plain = random_weights({.offset_type = QK_FLOAT32});
  plain.codes.fill([](int64_t, int64_t) { return 15; });
  plain.offsets.fill([&](int64_t row, int64_t group) { return -7 * plain.scales.at(row, group); });
  const auto weights = pack(context.get(), plain);
  for (const int64_t m : {kDirectM, kBlockedM}) {
    const CallSpec call{.m = m, .y_type = QK_FLOAT32, .x_mean = 100};
    const HostMatrix y = Product(context.get(), weights.get(), call).run();
    CHECK((y == constant_matrix(QK_FLOAT32, m, plain.n(), 0)));
  }
}

TEST_CASE("a CPU product has a task for every thread unless it is tiny", "[cpu][gemm]") {
  const auto tasks = [](int64_t m, int64_t n, int64_t k, int threads) {
    const cpu::GemmPlan plan =
        cpu::plan_gemm({.n = n, .k = k, .stored_k = k}, {.m = m, .threads = threads});
    return ceil_div(m, plan.task_rows) * ceil_div(n, plan.task_outputs);
  };
  const int threads = GENERATE(2, 16, 96);
  CHECK(tasks(1, 4096, 4096, threads) >= threads);
  CHECK(tasks(256, 512, 4096, threads) >= threads);
  CHECK(tasks(1, 64, 256, threads) == 1);
}

}  // namespace
}  // namespace qk::test
