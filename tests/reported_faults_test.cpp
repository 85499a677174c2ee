// Faults that users have met in other quantized kernels, each reduced to a small input.
#include <cmath>

#include "lib/core/error.h"
#include "tests/import/writers.h"
#include "tests/support/any_format.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// On a kernel for small batches and on one for larger ones.
void check_constant_result(qk_context *context, const qk_weights *weights,
                           const std::function<double(int64_t column)> &x_at, double expected) {
  const qk_weights_format format = format_of(weights);
  for (const int64_t m : {1, 24}) {
    CAPTURE(format.bits, m);
    HostMatrix x = blank_matrix(QK_FLOAT16, m, format.k);
    x.fill([&](int64_t, int64_t column) { return x_at(column); });
    const HostMatrix y = Product(context, weights, {.m = m}, x).run();
    int64_t wrong = 0;
    for (int64_t i = 0; i < m * format.n; ++i) {
      wrong += y.at(i / format.n, i % format.n) != expected;
    }
    INFO("y[0, 0] is " << y.at(0, 0));
    CHECK(wrong == 0);
  }
}

OwnedWeights pack_columns(qk_context *context, const PlainWeights &plain, Range columns) {
  PackCall call(plain);
  call.part.first_column = columns.first;
  call.part.column_count = columns.count;
  return call.run(context);
}

std::vector<WeightsSpec> integers_and_codebooks(const WeightsSpec &shape) {
  std::vector<WeightsSpec> specs;
  for (const int bits : kEveryWidth) {
    specs.emplace_back(shape).bits = bits;
  }
  for (const qk_codebook codebook : kEveryCodebook) {
    specs.emplace_back(shape).codebook = codebook;
  }
  return specs;
}

// In groups of 128, or as near to that as the format comes.
AnyWeights usual_weights(qk_context *context, FormatId format, const AnyShape &shape) {
  const ScaleModes modes = traits_of(format).scale_modes;
  const ScaleMode other = modes.general ? ScaleMode::kGeneral : ScaleMode::kChannel;
  Random random(shape.n + shape.k);
  return random_weights(context, format, modes.tile ? ScaleMode::kTile : other, random, shape);
}

// An awkward shape must not fall back to a kernel that copies its operands first.
void check_direct_products(qk_context *context, const AnyWeights &weights) {
  INFO(weights.description);
  check_product(context, weights.packed.get(), weights.reference, {.m = 24});
  const Product product(context, weights.packed.get(), {.m = 2});
  product.enqueue();
  CHECK(product.fault(weights.reference) == "");
  if (info_of(context).device_type == QK_DEVICE_CUDA) {
    CHECK(plan_of(weights.packed.get(), product.args).launches == 1);
  }
}

// The other formats' references take too long at this size. They get smaller shapes below.
void check_large_shape(qk_context *context, const WeightsSpec &shape) {
  for (const WeightsSpec &spec : integers_and_codebooks(shape)) {
    const PlainWeights plain = random_weights(spec);
    check_direct_products(context, {pack(context, plain), plain, concat(spec)});
  }
}

BACKEND_TEST("fault: a shape that is not a multiple of the tile", "[faults][heavy]") {
  check_large_shape(context, {.n = 576, .k = 7168});
  check_large_shape(context, {.n = 4672, .k = 4544});
}

BACKEND_TEST("fault: an odd n, as in a vocabulary", "[faults][heavy]") {
  check_large_shape(context, {.n = 32016});
  check_large_shape(context, {.n = 50257});
}

FORMAT_TEST("fault: a tiny n", "[faults]") {
  for (const int64_t n : {1, 24, 48}) {
    check_direct_products(context, usual_weights(context, format_id, {n, 2048}));
  }
}

FORMAT_TEST("fault: a short last group with an odd n", "[faults]") {
  check_direct_products(context, usual_weights(context, format_id, {16, 10944}));
  check_direct_products(context, usual_weights(context, format_id, {257, 192}));
}

BACKEND_TEST("fault: a shard that starts inside a group", "[faults][heavy]") {
  for (const int bits : kEveryWidth) {
    const PlainWeights plain = random_weights({.n = 32, .k = 29568, .bits = bits});
    const HostMatrix x = random_matrix(QK_FLOAT16, 8, plain.k(), 1);
    for (const int64_t shards : {2, 4, 8}) {
      CAPTURE(bits, shards);
      const DeviceMatrix sum(context, constant_matrix(QK_FLOAT32, x.rows, plain.n(), 0));
      for (int64_t shard = 0; shard < shards; ++shard) {
        const Range columns{shard * plain.k() / shards, plain.k() / shards};
        const OwnedWeights weights = pack_columns(context, plain, columns);
        Product product(context, weights.get(), {.m = x.rows, .y_type = QK_FLOAT32},
                        cropped(x, {0, x.rows}, columns));
        product.args.addend = product.args.y = sum.data();
        product.enqueue();
      }
      CHECK(product_fault(sum.download(), x, plain) == "");
    }
  }
}

BACKEND_TEST("fault: activation order across shards", "[faults]") {
  for (const int bits : kEveryWidth) {
    PlainWeights plain = weights_from_steps(16, 256, bits, 1, [](int64_t, int64_t) { return 1; });
    plain.scales.fill([](int64_t, int64_t group) { return group == 0 ? 1 : 2; });
    plain.g_idx = blank_matrix(QK_INT32, 1, 256);
    plain.g_idx.fill([](int64_t, int64_t column) { return column % 2 != 0; });
    const auto even = [](int64_t column) { return column % 2 == 0; };
    check_constant_result(context, pack(context, plain).get(), even, 128);
    check_constant_result(context, pack_columns(context, plain, {0, 128}).get(), even, 64);
    check_constant_result(context, pack_columns(context, plain, {128, 128}).get(), even, 64);
  }
}

BACKEND_TEST("fault: zero points off by one between GPTQ versions", "[faults]") {
  for (const int bits : kEveryWidth) {
    const PlainWeights plain = random_weights({.n = 32, .bits = bits, .zeros = Zeros::kInteger});
    const auto product = [&](qk_zero_rule rule) {
      const OwnedWeights weights = pack(context, write_gptq(plain, rule));
      check_product(context, weights.get(), plain);
      return Product(context, weights.get(), {}).run();
    };
    const HostMatrix version_2 = product(QK_ZERO_RULE_NONE);
    CHECK(product(QK_ZERO_RULE_WRAP) == version_2);
    CHECK(product(bits == 3 ? QK_ZERO_RULE_CARRY3 : QK_ZERO_RULE_CARRY) == version_2);
  }
}

BACKEND_TEST("fault: overflow before the scale is applied", "[faults]") {
  for (const int bits : kEveryWidth) {
    // Narrow codes take fewer steps of a larger x. Unscaled, each sum is above 65504.
    const double steps = bits >= 4 ? 7 : 1;
    const PlainWeights plain =
        weights_from_steps(16, 256, bits, 0x1p-7, [=](int64_t, int64_t) { return steps; });
    check_constant_result(
        context, pack(context, plain).get(), [=](int64_t) { return 448 / steps; }, 896);
  }
}

FORMAT_TEST("fault: sums of any format overflow 16 bits", "[faults][accuracy]") {
  const AnyWeights weights = usual_weights(context, format_id, {16, 1024});
  INFO(weights.description);
  for (const int64_t m : {1, 24}) {
    HostMatrix x = random_matrix(QK_FLOAT16, m, 1024, 1);
    x.fill([&](int64_t row, int64_t column) { return 16384 * x.at(row, column); });
    const Product product(context, weights.packed.get(), {.m = m, .y_type = QK_FLOAT32}, x);
    product.enqueue();
    CHECK(product.fault(weights.reference) == "");
  }
}

BACKEND_TEST("fault: partial sums kept in 16 bits", "[faults]") {
  for (const int bits : kEveryWidth) {
    const PlainWeights plain = weights_from_steps(
        16, 4096, bits, 1, [](int64_t, int64_t column) { return column < 2048 ? 1 : -1; });
    check_constant_result(context, pack(context, plain).get(), [](int64_t) { return 64; }, 0);
  }
}

BACKEND_TEST("fault: results that change from run to run", "[faults][heavy]") {
  for (const WeightsSpec &spec : integers_and_codebooks({.n = 64, .k = 4096})) {
    const OwnedWeights weights = pack(context, random_weights(spec));
    for (const int64_t m : {2, 17}) {
      CAPTURE(spec, m);
      const Product product(context, weights.get(), {.m = m, .y_type = QK_FLOAT32});
      const HostMatrix first = product.run();
      int different = 0;
      for (int run = 1; run < 1000; ++run) {
        different += product.run() != first;
      }
      CHECK(different == 0);
    }
  }
}

FORMAT_TEST("fault: output that is read before it is written", "[faults]") {
  const AnyWeights weights = usual_weights(context, format_id, {48, 2048});
  for (const int64_t m : {1, 24}) {
    const Product product(context, weights.packed.get(), {.m = m});
    const HostMatrix over_nans = product.run();
    CHECK(std::isfinite(over_nans.at(m - 1, 0)));
    CHECK(product.run() == over_nans);
  }
}

// 275 billion multiplications are too many for a CPU test; far rows take it past 32 bits instead.
CUDA_TEST("fault: 32-bit offsets and grid limits", "[faults][heavy]") {
  constexpr int64_t kM = 65537;
  const HostMatrix x_values = random_matrix(QK_FLOAT16, kM, 128, 1);
  const DeviceMatrix x(context, x_values);
  for (const int bits : kEveryWidth) {
    const PlainWeights plain = random_weights({.n = 32768, .k = 128, .bits = bits});
    const OwnedWeights weights = pack(context, plain);
    HostMatrix y_row = blank_matrix(QK_FLOAT16, 1, plain.n());
    const int64_t row_bytes = std::ssize(y_row.bytes);
    const OwnedMemory y = allocate(context, kM * row_bytes);
    copy(context, y.get() + (kM - 1) * row_bytes, y_row.bytes.data(), row_bytes);

    auto args = sized<qk_gemm_args>();
    args.x_type = QK_FLOAT16;
    args.m = kM;
    args.x = x.data();
    args.y = y.get();
    ok(qk_gemm(weights.get(), &args, nullptr));
    for (const int64_t row : {int64_t{0}, kM / 2, kM - 1}) {
      CAPTURE(bits, row);
      copy(context, y_row.bytes.data(), y.get() + row * row_bytes, row_bytes);
      CHECK(product_fault(y_row, cropped(x_values, {row, 1}, {0, 128}), plain) == "");
    }
  }
}

BACKEND_TEST("fault: a workspace shared by streams", "[faults]") {
  // A g_idx makes these calls draw on the context's pool.
  for (const GroupIndex g_idx : {GroupIndex::kNone, GroupIndex::kShuffled}) {
    const PlainWeights plain = random_weights({.k = 1024, .g_idx = g_idx});
    const OwnedWeights weights = pack(context, plain);
    for (const int64_t m : {8, 24}) {
      CAPTURE(g_idx, m);
      const OwnedStream streams[] = {create_stream(context), create_stream(context)};
      std::vector<Product> products;
      for (uint64_t seed = 0; seed < 8; ++seed) {
        products.emplace_back(context, weights.get(), CallSpec{.m = m, .seed = seed});
      }
      for (size_t i = 0; i < products.size(); ++i) {
        products[i].enqueue(streams[i % 2].get());
      }
      for (const OwnedStream &stream : streams) {
        ok(qk_synchronize(context, stream.get()));
      }
      for (const Product &product : products) {
        CHECK(product.fault(plain) == "");
      }
    }
  }
}

BACKEND_TEST("fault: an empty batch", "[faults]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  Product product(context, weights.get(), {.m = 1, .bias_type = QK_FLOAT16});
  product.args.m = 0;
  CHECK(product.run() == product.y.initial());
  CHECK(plan_of(weights.get(), product.args).launches == 0);
  // Frameworks give empty tensors null pointers.
  CHECK(qk_gemm_w4a16(weights.get(), QK_FLOAT16, 0, nullptr, nullptr, nullptr, nullptr) == QK_OK);
}

BACKEND_TEST("fault: a group index out of range", "[faults]") {
  for (const char *bad_group : {"2", "-2", "4294967296"}) {
    PlainWeights plain = random_weights({.g_idx = GroupIndex::kShuffled});
    plain.g_idx = converted(plain.g_idx, QK_INT64);
    plain.g_idx.set(0, 77, std::stod(bad_group));
    qk_weights *weights = nullptr;
    const PackCall call(plain);
    CHECK_THAT(qk_pack_weights(context, &call.args, nullptr, &weights),
               Refused({"g_idx", "77", bad_group}));
  }
}

}  // namespace
}  // namespace qk::test
