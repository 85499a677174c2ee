// Inputs on which a shortcut in the arithmetic would break the error bounds.
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

BACKEND_TEST("x with a large mean loses no accuracy", "[gemm][accuracy]") {
  for (const int bits : kEveryWidth) {
    for (const Zeros zeros : {Zeros::kNone, Zeros::kInteger, Zeros::kFloat}) {
      const WeightsSpec spec{.n = 64, .k = 1024, .bits = bits, .zeros = zeros};
      INFO(spec);
      // With zero points near the middle the weights nearly cancel, and a shared error does not.
      PlainWeights plain = random_weights(spec);
      Random random(1);
      plain.zeros.fill([&](int64_t, int64_t) { return (1 << (bits - 1)) + random.uniform(-1, 1); });
      const OwnedWeights weights = pack(context, plain);
      for (const qk_dtype x_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
        for (const CallSpec &call :
             in_both_directions({{.m = 8, .x_type = x_type, .x_mean = 100},
                                 {.m = 24, .x_type = x_type, .x_mean = 100}})) {
          check_product(context, weights.get(), plain, call);
        }
      }
    }
  }
}

BACKEND_TEST("scales outside the range of float16 lose no accuracy", "[gemm][accuracy]") {
  const std::vector<CallSpec> calls = in_both_directions({{.m = 8, .y_type = QK_FLOAT32},
                                                          {.m = 24, .y_type = QK_FLOAT32},
                                                          {.m = 8, .x_type = QK_BFLOAT16},
                                                          {.m = 2, .x_type = QK_FLOAT32}});
  for (const int bits : kEveryWidth) {
    for (const int64_t group_size : {int{QK_PER_CHANNEL}, 32, 128}) {
      for (const double magnitude : {1e-7, 1e8}) {
        check_products(context,
                       {.bits = bits,
                        .group_size = group_size,
                        .scale_type = QK_FLOAT32,
                        .magnitude = magnitude},
                       calls);
      }
    }
  }
}

BACKEND_TEST("x may use the whole range of its type", "[gemm][accuracy]") {
  for (const int bits : kEveryWidth) {
    for (const int64_t group_size : {int{QK_PER_CHANNEL}, 32, 128}) {
      for (const int64_t m : {8, 24, 130}) {
        check_products(
            context,
            {.bits = bits, .group_size = group_size, .zeros = Zeros::kInteger, .magnitude = 2e-3},
            in_both_directions({{.m = m, .y_type = QK_FLOAT32, .x_mean = 65000},
                                {.m = m, .x_type = QK_BFLOAT16, .x_mean = 1e38},
                                {.m = m, .x_type = QK_FLOAT32, .x_mean = 1e38}}));
      }
    }
  }
}

BACKEND_TEST("scales may use the whole range of their type", "[gemm][accuracy]") {
  for (const int64_t group_size : {int{QK_PER_CHANNEL}, 32, 128}) {
    for (const double magnitude : {1e-30, 1e35}) {
      check_products(context,
                     {.group_size = group_size, .scale_type = QK_FLOAT32, .magnitude = magnitude},
                     in_both_directions({{.m = 8, .x_type = QK_BFLOAT16},
                                         {.m = 130, .x_type = QK_BFLOAT16},
                                         {.m = 130, .y_type = QK_FLOAT32}}));
    }
  }
}

BACKEND_TEST("a group is not lost beside a far larger one", "[gemm][accuracy]") {
  for (const qk_dtype offset_type : {0, int{QK_FLOAT32}}) {
    // Only the last rows and the second group are small, and x is 0 on all the others.
    PlainWeights plain = random_weights({.scale_type = QK_FLOAT32, .offset_type = offset_type});
    for (HostMatrix *plane : {&plain.scales, &plain.offsets}) {
      plane->fill([&](int64_t row, int64_t group) {
        return plane->at(row, group) * (row >= 32 || group == 1 ? 1e-7 : 1e4);
      });
    }
    const OwnedWeights weights = pack(context, plain);
    for (const CallSpec &call : in_both_directions({{.m = 3, .y_type = QK_FLOAT32},
                                                    {.m = 256, .y_type = QK_FLOAT32},
                                                    {.m = 256, .x_type = QK_BFLOAT16}})) {
      INFO(call);
      HostMatrix x = random_matrix(call.x_type, call.m, call.transposed ? plain.n() : plain.k(), 1);
      x.fill([&](int64_t row, int64_t column) {
        return column < (call.transposed ? 32 : 128) ? 0 : 1e3 * x.at(row, column);
      });
      const Product product(context, weights.get(), call, x);
      product.enqueue();
      CHECK(product.fault(plain) == "");
    }
  }
}

BACKEND_TEST("offsets that cancel their codes stay within their own bound", "[gemm][accuracy]") {
  PlainWeights plain =
      random_weights({.bits = 8, .scale_type = QK_FLOAT32, .offset_type = QK_FLOAT32});
  plain.offsets.fill([&](int64_t row, int64_t group) {
    return -plain.scales.at(row, group) * (plain.codes.at(row, 128 * group) - 128) * (1 + 1e-6);
  });
  HostMatrix x = blank_matrix(QK_FLOAT32, 2, plain.k());
  x.fill([](int64_t row, int64_t column) { return column == 128 * row ? 1.2345678 : 0; });
  const OwnedWeights weights = pack(context, plain);
  const HostMatrix y = Product(context, weights.get(), {.m = 2, .x_type = QK_FLOAT32}, x).run();
  for (int64_t i = 0; i < 2 * plain.n(); ++i) {
    const int64_t group = i % 2;
    const double input = x.at(group, 128 * group);
    const double exact = input * plain.at(i / 2, 128 * group);
    const double offset = std::abs(input * plain.offsets.at(i / 2, group));
    REQUIRE(std::abs(y.at(group, i / 2) - exact) <= 1e-5 * (std::abs(exact) + 0.1 * offset));
  }
}

BACKEND_TEST("float32 x may be tiny, and differ in size from row to row", "[gemm][accuracy]") {
  const PlainWeights plain = random_weights({.zeros = Zeros::kInteger});
  const OwnedWeights weights = pack(context, plain);
  for (const CallSpec &call : in_both_directions({{.m = 6, .x_type = QK_FLOAT32}})) {
    INFO(call);
    HostMatrix x = random_matrix(QK_FLOAT32, call.m, call.transposed ? plain.n() : plain.k(), 1);
    x.fill([&](int64_t row, int64_t column) {
      return x.at(row, column) * std::pow(1e10, row) * 1e-25;
    });
    const Product product(context, weights.get(), call, x);
    product.enqueue();
    CHECK(product.fault(plain) == "");
  }
}

// With one term in each sum, the bound for any x leaves no room for errors to hide.
BACKEND_TEST("a single x picks out each weight", "[gemm][accuracy]") {
  for (const int bits : kEveryWidth) {
    for (const Zeros zeros : {Zeros::kInteger, Zeros::kFloat}) {
      const WeightsSpec spec{
          .k = 160, .bits = bits, .group_size = 32, .zeros = zeros, .magnitude = 100};
      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(context, plain);
      for (const CallSpec &call : in_both_directions({{.m = 16},
                                                      {.m = 160},
                                                      {.m = 8, .x_type = QK_BFLOAT16},
                                                      {.m = 8, .x_type = QK_FLOAT32}})) {
        INFO(spec << '\n' << call);
        HostMatrix x = blank_matrix(call.x_type, call.m, call.transposed ? spec.n : spec.k);
        x.fill([&](int64_t row, int64_t column) { return column == row * 11 % x.columns ? 3 : 0; });
        const Product product(context, weights.get(), call, x);
        product.enqueue();
        CHECK(product.fault(plain) == "");
      }
    }
  }
}

BACKEND_TEST("the output is rounded once", "[gemm][accuracy]") {
  // float16 steps by 2 here, so rounding after any two of the terms would give 2048.
  const OwnedWeights weights =
      pack(context, weights_from_steps(16, 256, 4, 1, [](int64_t, int64_t) { return 1; }));
  for (const int64_t m : {1, 24}) {
    HostMatrix x = blank_matrix(QK_FLOAT16, m, 256);
    x.fill([](int64_t, int64_t column) { return column == 0 ? 2048 : (column == 255) * 0.5; });
    const DeviceMatrix bias(context, constant_matrix(QK_FLOAT16, 1, 16, 0.375));
    const DeviceMatrix addend(context, constant_matrix(QK_FLOAT16, m, 16, 0.375));
    Product product(context, weights.get(), {.m = m}, x);
    product.args.bias = bias.data();
    product.args.addend = addend.data();
    CHECK(product.run() == constant_matrix(QK_FLOAT16, m, 16, 2050));
  }
}

}  // namespace
}  // namespace qk::test
