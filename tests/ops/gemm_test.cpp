// Products over the options of weights and of calls.
#include <utility>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

// Every type, on each side of the widths at which kernels tend to change.
const std::vector<CallSpec> kUsualCalls = in_both_directions({{.m = 2, .x_type = QK_FLOAT32},
                                                              {.m = 7},
                                                              {.m = 16, .x_type = QK_BFLOAT16},
                                                              {.m = 19},
                                                              {.m = 35, .x_type = QK_BFLOAT16}});

BACKEND_TEST("products with groups of every size", "[gemm]") {
  for (const int bits : kEveryWidth) {
    for (const int64_t group_size : {int{QK_PER_CHANNEL}, 1, 16, 32, 64, 96, 100, 128, 256, 1000}) {
      const int64_t k = group_size == 1 ? 24 : 600;  // a short last group for all but 100
      for (const Zeros zeros : {Zeros::kNone, Zeros::kInteger}) {
        check_products(context,
                       {.n = 40, .k = k, .bits = bits, .group_size = group_size, .zeros = zeros},
                       kUsualCalls);
      }
    }
  }
}

BACKEND_TEST("products with every mix of scales, zero points and offsets", "[gemm][heavy]") {
  std::vector<CallSpec> calls{{.m = 1, .transposed = true},
                              {.m = 20, .transposed = true, .x_type = QK_BFLOAT16},
                              {.m = 3, .transposed = true, .x_type = QK_FLOAT32},
                              {.m = 3, .x_type = QK_FLOAT32}};
  for (const qk_dtype x_type : {QK_FLOAT16, QK_BFLOAT16}) {
    for (const int64_t m : {1, 8, 13, 33}) {
      calls.push_back({.m = m, .x_type = x_type});
    }
  }
  WeightsSpec spec{.n = 40, .k = 384};
  for (const int bits : kEveryWidth) {
    for (const int64_t group_size : {int{QK_PER_CHANNEL}, 16, 64, 128}) {
      for (const qk_dtype scale_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
        spec.bits = bits;
        spec.group_size = group_size;
        spec.scale_type = scale_type;
        for (const auto &[zeros, offset_type] : {std::pair<Zeros, qk_dtype>{Zeros::kNone, 0},
                                                 {Zeros::kInteger, 0},
                                                 {Zeros::kFloat, 0},
                                                 {Zeros::kNone, scale_type},
                                                 {Zeros::kInteger, QK_BFLOAT16}}) {
          spec.zeros = zeros;
          spec.offset_type = offset_type;
          check_products(context, spec, calls);
        }
      }
    }
  }
}

BACKEND_TEST("products with a g_idx", "[gemm]") {
  for (const int bits : kEveryWidth) {
    for (const GroupIndex g_idx : {GroupIndex::kShuffled, GroupIndex::kUnequal}) {
      for (const int64_t group_size : {32, 128}) {
        check_products(context,
                       {.n = 40,
                        .k = 512,
                        .bits = bits,
                        .group_size = group_size,
                        .zeros = Zeros::kInteger,
                        .offset_type = group_size == 32 ? QK_FLOAT16 : 0,
                        .g_idx = g_idx},
                       kUsualCalls);
      }
    }
  }
}

BACKEND_TEST("products at every small m, and around larger tiles", "[gemm]") {
  std::vector<CallSpec> calls;
  for (int64_t m = 1; m <= 33; ++m) {
    calls.push_back({.m = m, .bias_type = QK_FLOAT16});
  }
  for (const int64_t m : {63, 64, 65, 127, 128, 129, 257}) {
    calls.push_back({.m = m, .bias_type = QK_FLOAT16});
  }
  for (const int64_t m : {1, 2, 3, 4, 5, 8, 9, 16, 17, 65}) {
    calls.push_back({.m = m, .x_type = QK_FLOAT32, .bias_type = QK_FLOAT32});
  }
  check_products(context, {.n = 70, .k = 264}, in_both_directions(calls));
}

BACKEND_TEST("products at the edges of tiles in n and k", "[gemm]") {
  const std::vector<CallSpec> calls =
      in_both_directions({{.m = 1, .x_type = QK_FLOAT32}, {.m = 5}, {.m = 18}});
  for (const int bits : kEveryWidth) {
    for (const int64_t n : {1, 7, 9, 16, 17, 63, 65, 129, 257, 2177}) {
      check_products(context,
                     {.n = n, .k = 136, .bits = bits, .offset_type = n % 3 == 0 ? QK_FLOAT16 : 0},
                     calls);
    }
    // With offsets, a padded column must count for nothing even though it decodes to something.
    for (const int64_t k : {1, 2, 7, 8, 15, 17, 120, 127, 129, 1032, 2177}) {
      const WeightsSpec spec{.n = 19, .k = k, .bits = bits, .offset_type = QK_FLOAT32};
      check_products(context, spec, calls);
      check_product(context, spec, {.m = 11, .x_gap = 7 - (k + 7) % 8});
    }
  }
}

BACKEND_TEST("products with every type of output, bias and addend", "[gemm]") {
  std::vector<CallSpec> calls;
  for (const qk_dtype x_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
    for (const qk_dtype y_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
      for (const int64_t m : {9, 20}) {
        for (const auto &[bias_type, addend] : {std::pair<qk_dtype, Addend>{0, Addend::kSeparate},
                                                {QK_FLOAT16, Addend::kInPlace},
                                                {QK_BFLOAT16, Addend::kNone},
                                                {QK_FLOAT32, Addend::kSeparate}}) {
          calls.push_back({.m = m,
                           .x_type = x_type,
                           .y_type = y_type,
                           .bias_type = bias_type,
                           .addend = addend});
        }
      }
    }
  }
  check_products(context, {.n = 37}, in_both_directions(calls));
  check_products(context, {.n = 37, .k = 150, .g_idx = GroupIndex::kUnequal},
                 in_both_directions(calls));
}

BACKEND_TEST("products with strides and element-aligned pointers", "[gemm]") {
  std::vector<CallSpec> calls;
  for (const int64_t m : {1, 12, 40}) {
    for (const int64_t odd : {1, 2, 4, 8}) {
      calls.push_back({.m = m, .x_gap = odd});
      calls.push_back({.m = m, .x_shift = odd});
      calls.push_back({.m = m, .x_type = QK_FLOAT32, .x_gap = odd, .y_shift = odd});
      calls.push_back({.m = m, .x_type = QK_FLOAT32, .y_gap = odd, .x_shift = odd});
      calls.push_back({.m = m, .bias_type = QK_FLOAT16, .addend = Addend::kSeparate, .y_gap = odd});
      calls.push_back({.m = m,
                       .y_type = odd == 2 ? QK_FLOAT32 : 0,
                       .bias_type = QK_FLOAT32,
                       .addend = Addend::kInPlace,
                       .y_shift = odd});
    }
  }
  check_products(context, {}, in_both_directions(calls));
  check_products(context, {.g_idx = GroupIndex::kShuffled}, in_both_directions(calls));
}

void check_random_products(qk_context *context, uint64_t seed, int count, int64_t max_n,
                           int64_t max_k, int64_t max_m) {
  Random random(seed);
  const auto any_float = [&] {
    return random.pick<qk_dtype>({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
  };
  const auto mostly_zero = [&] { return random.one_in(4) ? random.integer(1, 9) : 0; };
  for (int round = 0; round < count; ++round) {
    const int64_t k_multiple = random.pick({1, 8, 8, 128});
    const WeightsSpec spec{
        .n = random.integer(1, max_n),
        .k = random.integer(1, max_k / k_multiple) * k_multiple,
        .bits = random.pick({2, 3, 4, 8}),
        .group_size = random.pick<int64_t>({QK_PER_CHANNEL, 16, 32, 48, 50, 64, 128, 128, 384}),
        .scale_type = any_float(),
        .zeros = random.pick({Zeros::kNone, Zeros::kInteger, Zeros::kFloat}),
        .offset_type = random.one_in(4) ? any_float() : 0,
        .g_idx = random.one_in(4) ? random.pick({GroupIndex::kShuffled, GroupIndex::kUnequal})
                                  : GroupIndex::kNone,
        .seed = random.bits()};
    const CallSpec call{.m = random.integer(1, random.one_in(3) ? max_m : 16),
                        .transposed = random.one_in(3),
                        .x_type = any_float(),
                        .y_type = random.one_in(3) ? any_float() : 0,
                        .bias_type = random.one_in(2) ? any_float() : 0,
                        .addend = random.pick({Addend::kNone, Addend::kSeparate, Addend::kInPlace}),
                        .x_gap = mostly_zero(),
                        .y_gap = mostly_zero(),
                        .x_shift = mostly_zero(),
                        .y_shift = mostly_zero(),
                        .own_workspace = random.one_in(2),
                        .seed = random.bits()};
    check_product(context, spec, call);
  }
}

BACKEND_TEST("products of small random shapes and options", "[gemm]") {
  check_random_products(context, 1, is_brief() ? 60 : 200, 200, 700, 70);
}

BACKEND_TEST("products of large random shapes and options", "[gemm][heavy]") {
  check_random_products(context, 2, 40, 3000, 6000, 200);
}

BACKEND_TEST("products of many rows that need a workspace", "[gemm][heavy]") {
  check_products(context, {.n = 24, .k = 1000, .g_idx = GroupIndex::kUnequal},
                 in_both_directions({{.m = 4500, .addend = Addend::kInPlace, .own_workspace = true},
                                     {.m = 600, .x_type = QK_FLOAT32, .own_workspace = true}}));
  check_products(context, {.n = 5, .k = 9},
                 in_both_directions({{.m = 70000, .addend = Addend::kSeparate}}));
}

BACKEND_TEST("products with long sums repeat their bits in any workspace", "[gemm][workspace]") {
  for (const GroupIndex g_idx : {GroupIndex::kNone, GroupIndex::kUnequal}) {
    for (const bool transposed : {false, true}) {
      const WeightsSpec spec{
          .n = transposed ? 4100 : 40, .k = transposed ? 150 : 4100, .g_idx = g_idx};
      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(context, plain);
      for (const qk_dtype x_type : {QK_FLOAT16, QK_FLOAT32}) {
        for (const int64_t m : {1, 16, 50}) {
          CallSpec call{.m = m, .transposed = transposed, .x_type = x_type, .y_type = QK_FLOAT32};
          INFO(spec << '\n' << call);
          const HostMatrix from_pool = Product(context, weights.get(), call).run();
          call.own_workspace = true;
          const Product product(context, weights.get(), call);
          CHECK(product.workspace.size() <=
                sizes_for(context, format_of(weights.get()), m).workspace_size);
          CHECK(product.run() == from_pool);
          CHECK(product.run() == from_pool);
          CHECK(product.fault(plain) == "");
        }
      }
    }
  }
}

BACKEND_TEST("x and y may be different columns of one matrix", "[gemm]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const DeviceMatrix both(context, random_matrix(QK_FLOAT16, 8, 256 + 48, 1));
  auto args = sized<qk_gemm_args>();
  args.x_type = QK_FLOAT16;
  args.m = 8;
  args.x = both.data();
  args.y = both.data() + 256 * element_bytes(QK_FLOAT16);
  args.x_stride = args.y_stride = both.initial().stride;
  ok(qk_gemm(weights.get(), &args, nullptr));
  const HostMatrix after = both.download();
  const HostMatrix x = cropped(both.initial(), {0, 8}, {0, 256});
  CHECK(cropped(after, {0, 8}, {0, 256}) == x);
  CHECK(product_fault(cropped(after, {0, 8}, {256, 48}), x, plain) == "");
}

BACKEND_TEST("the flat calls give the bits of qk_gemm", "[gemm]") {
  for (const int bits : {4, 8}) {
    const auto flat_gemm = bits == 4 ? qk_gemm_w4a16 : qk_gemm_w8a16;
    const OwnedWeights weights = pack(context, random_weights({.bits = bits}));
    for (const CallSpec &call : {CallSpec{.m = 3, .bias_type = QK_FLOAT16},
                                 {.m = 20, .x_type = QK_BFLOAT16, .bias_type = QK_BFLOAT16},
                                 {.m = 1, .x_type = QK_BFLOAT16}}) {
      INFO(bits << " bits, " << call);
      const Product product(context, weights.get(), call);
      const HostMatrix expected = product.run();
      product.reset();
      ok(flat_gemm(weights.get(), call.x_type, call.m, product.x.data(), product.bias.data(),
                   product.y.data(), nullptr));
      CHECK(product.y.download() == expected);
    }
  }
}

}  // namespace
}  // namespace qk::test
