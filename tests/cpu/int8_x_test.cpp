// Products that may round x to int8, with each instruction set.

#include <catch2/catch_test_macros.hpp>
#include <cfenv>
#include <cmath>

#include "tests/cpu/contexts.h"
#include "tests/support/any_format.h"
#include "tests/support/product.h"

namespace qk::test {
namespace {

Product permitted(qk_context *context, const qk_weights *weights, const HostMatrix &x,
                  CallSpec call = {}) {
  call.m = x.rows;
  call.x_type = x.type;
  call.y_type = QK_FLOAT32;
  Product product(context, weights, call, x);
  product.args.x_precision = QK_X_PRECISION_INT8;
  return product;
}

HostMatrix multiply(qk_context *context, const PlainWeights &plain, const HostMatrix &x) {
  return permitted(context, pack(context, plain).get(), x).run();
}

// Every 16 columns are whole multiples of a 127th of their largest, so that rounding loses nothing,
// and a product must meet the bound of an exact one. With `signs_only`, any columns are.
HostMatrix x_of_whole_codes(int64_t m, int64_t k, bool signs_only) {
  HostMatrix x = random_matrix(QK_FLOAT32, m, k, m);
  x.fill([&](int64_t row, int64_t column) {
    const double value = x.at(row, column);
    const double code = signs_only || column % 16 == 0 ? std::copysign(127, value)
                                                       : std::round(std::fmod(value * 99, 127));
    return std::ldexp(code, static_cast<int>(signs_only ? row % 3 : (row + column / 32) % 3) - 7);
  });
  return x;
}

void check_whole_codes(qk_context *context, const qk_weights *weights, const PlainWeights &plain,
                       int64_t m, bool signs_only) {
  CAPTURE(m);
  const Product product = permitted(context, weights, x_of_whole_codes(m, plain.k(), signs_only),
                                    {.bias_type = QK_FLOAT16, .addend = Addend::kInPlace});
  INFO(plan_of(weights, product.args).kernel);
  product.enqueue();
  CHECK(product.fault(plain) == "");
}

TEST_CASE("the plan tells whether x is rounded", "[cpu][int8]") {
  const Instructions instructions = each_instruction_set();
  const auto context = cpu_context(1, instructions);
  const auto used = [&](const WeightsSpec &spec, qk_x_precision asked, bool transposed = false) {
    const auto weights = pack(context.get(), random_weights(spec));
    Product product(context.get(), weights.get(), {.transposed = transposed});
    const HostMatrix exact = product.run();
    product.args.x_precision = asked;
    const qk_x_precision told = plan_of(weights.get(), product.args).x_precision;
    CHECK((product.run() == exact) == (told == 0));
    return told;
  };
  CHECK(used({}, QK_X_PRECISION_INT8) ==
        (instructions == Instructions::kPortable ? 0 : QK_X_PRECISION_INT8));
  CHECK(used({}, 0) == 0);
  CHECK(used({}, QK_X_PRECISION_FP8) == 0);
  CHECK(used({}, QK_X_PRECISION_INT8, true) == 0);
  CHECK(used({.codebook = QK_CODEBOOK_E8P12}, QK_X_PRECISION_INT8) == 0);
}

TEST_CASE("int8 kernels are exact for x that int8 holds", "[cpu][int8]") {
  const auto context = cpu_context(2, each_instruction_set());
  const auto check = [&](const WeightsSpec &spec, int64_t m) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    check_whole_codes(context.get(), pack(context.get(), plain).get(), plain, m,
                      spec.group_size == 24 || spec.g_idx != GroupIndex::kNone);
  };
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int64_t group_size : {16, 32, 128, 24, int{QK_PER_CHANNEL}}) {
      WeightsSpec spec{.n = 19, .k = 589, .bits = bits, .group_size = group_size};
      check(spec, 1);
      spec.zeros = Zeros::kInteger;
      check(spec, 3);
      spec.offset_type = QK_FLOAT16;
      check(spec, 2);
    }
  }
  check({.n = 300, .k = 272, .group_size = 16}, 131);
  check({.n = 20, .k = 100}, 131);  // too few outputs to share x
  check({.n = 3, .k = 20001}, 30);  // more x than the scratch holds
  check({.n = 20, .k = 3001, .g_idx = GroupIndex::kUnequal}, 7);
}

TEST_CASE("int8 kernels take every integer format and kind of scale", "[cpu][int8][formats]") {
  const auto context = cpu_context(2, each_instruction_set());
  for (int id = 0; id < std::ssize(all_formats()); ++id) {
    Random random(id);
    for (int round = 0; all_formats()[id].has_zero_point && round < 4; ++round) {
      const auto [packed, reference, description] =
          random_weights(context.get(), FormatId{id}, ScaleMode::kGeneral, random, {.n = 40});
      INFO(description);
      check_whole_codes(context.get(), packed.get(), reference, 3, true);
    }
  }
}

TEST_CASE("rounding x to int8 costs less than a hundredth", "[cpu][int8]") {
  const auto context = cpu_context(2, each_instruction_set());
  const PlainWeights plain = random_weights({.n = 32, .k = 4096, .zeros = Zeros::kInteger});
  const HostMatrix x = random_matrix(QK_FLOAT16, 8, plain.k(), 1);
  const HostMatrix y = multiply(context.get(), plain, x);
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < y.rows * y.columns; ++i) {
    double exact = 0;
    for (int64_t column = 0; column < plain.k(); ++column) {
      exact += x.at(i / y.columns, column) * plain.at(i % y.columns, column);
    }
    errors += std::pow(y.at(i / y.columns, i % y.columns) - exact, 2);
    squares += exact * exact;
  }
  CHECK(std::sqrt(errors / squares) < 1e-2);
}

TEST_CASE("int8 sums do not saturate", "[cpu][int8]") {
  const auto context = cpu_context(1, each_instruction_set());
  const int mode = GENERATE(FE_TONEAREST, FE_DOWNWARD);
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int steps : {-(1 << (bits - 1)), (1 << (bits - 1)) - 1}) {
      for (const int k : {16, 128}) {
        for (const double x : {-128.0, 100.0, -100.0}) {
          CAPTURE(bits, steps, k, x);
          const PlainWeights plain =
              weights_from_steps(16, k, bits, 1, [=](auto...) { return steps; });
          std::fesetround(mode);
          const HostMatrix y = multiply(context.get(), plain, constant_matrix(QK_FLOAT16, 1, k, x));
          std::fesetround(FE_TONEAREST);
          CHECK(std::abs(y.at(0, 15) / (x * steps * k) - 1) < (mode == FE_TONEAREST ? 1e-6 : 1e-2));
        }
      }
    }
  }
}

TEST_CASE("a negative scale negates its group's share with int8 x", "[cpu][int8]") {
  const auto context = cpu_context(1, each_instruction_set());
  PlainWeights plain = weights_from_steps(
      16, 256, 4, 0.5, [](int64_t, int64_t column) { return column < 128 ? 3 : 5; });
  plain.scales.set(2, 1, -0.5);
  const HostMatrix y = multiply(context.get(), plain, constant_matrix(QK_FLOAT16, 1, 256, 127));
  CHECK(y.at(0, 1) == 127 * 64 * (3 + 5));
  CHECK(y.at(0, 2) == 127 * 64 * (3 - 5));
}

TEST_CASE("rows of int8 x may be zero, tiny, huge or not finite", "[cpu][int8]") {
  const auto context = cpu_context(1, each_instruction_set());
  const PlainWeights plain = weights_from_steps(16, 64, 4, 0x1p-4, [](auto...) { return 1; });
  const double values[] = {0, 6e-38, 1e-30, 1e35, 1, 1, 1};
  HostMatrix x = blank_matrix(QK_FLOAT32, std::size(values), 64);
  x.fill([&](int64_t row, int64_t) { return values[row]; });
  x.set(4, 5, NAN);
  x.set(5, 37, -INFINITY);
  const HostMatrix y = multiply(context.get(), plain, x);
  CHECK(y.at(0, 0) == 0);
  CHECK(std::abs(y.at(1, 0) / (4 * values[1]) - 1) < 0.1);
  for (const int row : {2, 3, 6}) {
    CHECK(std::abs(y.at(row, 0) / (4 * values[row]) - 1) < 1e-5);
  }
  CHECK(std::isnan(y.at(4, 0)));
  CHECK_FALSE(std::isfinite(y.at(5, 0)));
}

TEST_CASE("a row's bits with int8 x depend on neither m nor the threads", "[cpu][int8][threads]") {
  const Instructions instructions = each_instruction_set();
  const auto context = [&](int threads) { return cpu_context(threads, instructions, true); };
  const PlainWeights plain = random_weights({.n = 200, .k = 1100, .zeros = Zeros::kInteger});
  const HostMatrix x = random_matrix(QK_FLOAT16, 70, plain.k(), 1);
  const HostMatrix all = multiply(context(1).get(), plain, x);
  CHECK((multiply(context(7).get(), plain, x) == all));
  for (const Range rows : {Range{0, 1}, Range{60, 9}}) {
    CHECK((multiply(context(3).get(), plain, cropped(x, rows, {0, plain.k()})) ==
           cropped(all, rows, {0, plain.n()})));
  }
}

}  // namespace
}  // namespace qk::test
