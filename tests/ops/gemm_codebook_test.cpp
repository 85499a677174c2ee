// Products with a bare matrix of each codebook.
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

// Code i of the matrix is i. Its residual's code runs through all of its values in another order.
PlainWeights every_code(qk_codebook codebook) {
  PlainWeights plain = random_weights({.n = 512, .k = 1024, .codebook = codebook});
  const uint32_t residuals = 1U << (plain.bits * kCodeColumns - 16);
  plain.codes.fill([&](int64_t row, int64_t column) {
    const auto code = static_cast<uint32_t>(row * plain.codes.columns + column);
    return static_cast<int32_t>(code | (code * 40503 + 77) % residuals << 16);
  });
  return plain;
}

BACKEND_TEST("every code of a codebook unpacks, decodes and multiplies", "[gemm][codebook]") {
  for (const qk_codebook codebook : kEveryCodebook) {
    CAPTURE(codebook);
    const PlainWeights plain = every_code(codebook);
    const OwnedWeights weights = pack(context, plain);
    CHECK((unpack(weights.get()) == plain));
    CHECK(weights_fault(dequantize(context, weights.get()), plain) == "");
    for (const CallSpec &call : in_both_directions({{.m = 1, .x_type = QK_FLOAT32}, {.m = 8}})) {
      check_product(context, weights.get(), plain, call);
    }
  }
}

BACKEND_TEST("codebooks multiply at every kind of m and type", "[gemm][codebook]") {
  std::vector<CallSpec> calls;
  for (const qk_dtype x_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
    for (const int64_t m : {1, 2, 7, 9, 16, 17, 65, 130}) {
      calls.push_back({.m = m, .x_type = x_type});
    }
    calls.push_back({.m = 8, .x_type = x_type, .x_mean = 100});
    calls.push_back({.m = 24, .x_type = x_type, .x_mean = 100});
  }
  for (const qk_codebook codebook : kEveryCodebook) {
    check_products(context, {.n = 70, .k = 392, .codebook = codebook}, in_both_directions(calls));
  }
}

BACKEND_TEST("codebooks multiply at the edges of tiles, with any operands", "[gemm][codebook]") {
  const std::vector<CallSpec> calls = in_both_directions(
      {{.m = 1, .x_type = QK_FLOAT32, .x_shift = 1},
       {.m = 5, .bias_type = QK_FLOAT32, .addend = Addend::kInPlace, .x_gap = 3, .y_shift = 1},
       {.m = 18, .addend = Addend::kSeparate, .y_gap = 1, .x_shift = 1, .own_workspace = true}});
  for (const qk_codebook codebook : kEveryCodebook) {
    for (const int64_t n : {1, 15, 17, 129}) {
      for (const int64_t k : {8, 24, 128, 136, 1032}) {
        check_products(context, {.n = n, .k = k, .codebook = codebook}, calls);
      }
    }
  }
}

// With one term in each sum, a residual that cancels much of its value has nowhere to hide.
BACKEND_TEST("a single x picks out each weight of a codebook", "[gemm][codebook][accuracy]") {
  for (const qk_codebook codebook : kEveryCodebook) {
    const PlainWeights plain = random_weights({.n = 64, .k = 64, .codebook = codebook});
    const OwnedWeights weights = pack(context, plain);
    for (const CallSpec &call : in_both_directions({{.m = 8},
                                                    {.m = 64},
                                                    {.m = 64, .x_type = QK_BFLOAT16},
                                                    {.m = 8, .x_type = QK_FLOAT32}})) {
      CAPTURE(codebook, call);
      HostMatrix x = blank_matrix(call.x_type, call.m, 64);
      x.fill([](int64_t row, int64_t column) { return column == row * 11 % 64 ? 3 : 0; });
      const Product product(context, weights.get(), call, x);
      product.enqueue();
      CHECK(product.fault(plain) == "");
    }
  }
}

}  // namespace
}  // namespace qk::test
