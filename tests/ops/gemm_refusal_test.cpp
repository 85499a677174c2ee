#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

using Args = qk_gemm_args;

constexpr CallSpec kEveryOperand{.m = 4, .bias_type = QK_FLOAT16, .addend = Addend::kSeparate};

BACKEND_TEST("a product refuses bad arguments, writes nothing and still works", "[gemm][refusal]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), kEveryOperand);
  const DeviceBuffer workspace(context, 512);
  const auto gemm_with = [&](auto field, auto value) {
    Args args = product.args;
    args.*field = value;
    return qk_gemm(weights.get(), &args, nullptr);
  };
  CHECK_THAT(gemm_with(&Args::m, -1), Refused({"qk_gemm", "m is -1"}));
  CHECK_THAT(gemm_with(&Args::m, int64_t{1} << 31), Refused({"m is 2147483648"}));
  CHECK_THAT(gemm_with(&Args::x_type, 0), Refused({"x_type"}));
  CHECK_THAT(gemm_with(&Args::y_type, QK_INT32), Refused({"y_type", "int32"}));
  CHECK_THAT(gemm_with(&Args::bias_type, 99), Refused({"bias_type", "99"}));
  CHECK_THAT(gemm_with(&Args::x_stride, 255), Refused({"x_stride", "255", "256"}));
  CHECK_THAT(gemm_with(&Args::x_stride, INT64_MAX), Refused({"x_stride", "too large"}));
  CHECK_THAT(gemm_with(&Args::y_stride, -48), Refused({"y_stride", "-48"}));
  CHECK_THAT(gemm_with(&Args::addend_stride, 47), Refused({"addend_stride", "47", "48"}));
  CHECK_THAT(gemm_with(&Args::x, nullptr), Refused({"x is NULL"}));
  CHECK_THAT(gemm_with(&Args::y, nullptr), Refused({"y is NULL"}));
  CHECK_THAT(gemm_with(&Args::x, product.x.data() + 1), Refused({"x is", "aligned"}));
  CHECK_THAT(gemm_with(&Args::y, product.y.data() + 1), Refused({"y is", "aligned"}));
  CHECK_THAT(gemm_with(&Args::bias, product.bias.data() + 1), Refused({"bias", "aligned"}));
  CHECK_THAT(gemm_with(&Args::addend, product.addend.data() + 1), Refused({"addend", "aligned"}));
  CHECK_THAT(gemm_with(&Args::workspace, workspace.data() + 1), Refused({"workspace", "aligned"}));
  CHECK_THAT(gemm_with(&Args::workspace_size, 512), Refused({"workspace_size", "NULL"}));
  CHECK_THAT(gemm_with(&Args::workspace_size, -1), Refused({"workspace_size", "-1"}));
  CHECK_THAT(qk_gemm(nullptr, &product.args, nullptr), Refused({"weights", "NULL"}));
  CHECK_THAT(qk_gemm(weights.get(), nullptr, nullptr), Refused({"args", "NULL"}));

  CHECK(product.y.download() == product.y.initial());
  product.enqueue();
  CHECK(product.fault(plain) == "");
}

BACKEND_TEST("a product refuses to write over what it reads", "[gemm][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  const Product product(context, weights.get(), kEveryOperand);
  const auto gemm_with = [&](const std::function<void(Args &)> &change) {
    Args args = product.args;
    change(args);
    return qk_gemm(weights.get(), &args, nullptr);
  };
  const auto workspace_at = [](void *memory) {
    return [memory](Args &a) {
      a.workspace = memory;
      a.workspace_size = 256;
    };
  };
  void *block = const_cast<void *>(block_of(weights.get()).data);
  CHECK_THAT(gemm_with([&](Args &a) { a.y = product.x.data() + 512; }), Refused({"y overlaps x"}));
  CHECK_THAT(gemm_with([&](Args &a) { a.bias = a.y; }), Refused({"y overlaps bias"}));
  CHECK_THAT(gemm_with([&](Args &a) { a.y = block; }), Refused({"y overlaps", "block"}));
  CHECK_THAT(gemm_with([&](Args &a) { a.addend = product.y.data() + 2; }),
             Refused({"y overlaps addend"}));
  CHECK_THAT(gemm_with([&](Args &a) {
               a.m = 2;
               a.addend = a.y;
               a.addend_stride = 50;
             }),
             Refused({"y overlaps addend"}));
  CHECK_THAT(gemm_with(workspace_at(product.x.data())), Refused({"workspace overlaps x"}));
  CHECK_THAT(gemm_with(workspace_at(product.y.data())), Refused({"workspace overlaps y"}));
  CHECK(product.y.download() == product.y.initial());
}

BACKEND_TEST("x and y may be different columns of one matrix", "[gemm]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const DeviceMatrix both(context, random_matrix(QK_FLOAT16, 8, 256 + 48, 1));
  auto args = sized<Args>();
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

BACKEND_TEST("the flat calls refuse other widths and types", "[gemm][refusal]") {
  const OwnedWeights four = pack(context, random_weights({}));
  const OwnedWeights eight = pack(context, random_weights({.bits = 8}));
  const Product product(context, four.get(), {.m = 1});
  const auto call = [&](auto flat_gemm, const qk_weights *weights, qk_dtype dtype) {
    return flat_gemm(weights, dtype, 1, product.x.data(), nullptr, product.y.data(), nullptr);
  };
  CHECK_THAT(call(qk_gemm_w4a16, eight.get(), QK_FLOAT16), Refused({"qk_gemm_w4a16", "int8"}));
  CHECK_THAT(call(qk_gemm_w8a16, four.get(), QK_FLOAT16), Refused({"qk_gemm_w8a16", "int4"}));
  CHECK_THAT(call(qk_gemm_w4a16, four.get(), QK_FLOAT32), Refused({"dtype", "float32"}));
  CHECK_THAT(call(qk_gemm_w8a16, nullptr, QK_FLOAT16), Refused({"weights", "NULL"}));
  CHECK(product.y.download() == product.y.initial());
}

BACKEND_TEST("a plan refuses what the product would", "[gemm][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  auto args = sized<Args>();
  auto plan = sized<qk_gemm_plan>();
  CHECK_THAT(qk_plan_gemm(weights.get(), &args, &plan), Refused({"qk_plan_gemm", "x_type"}));
  args.x_type = QK_FLOAT16;
  CHECK_THAT(qk_plan_gemm(nullptr, &args, &plan), Refused({"weights", "NULL"}));
  CHECK_THAT(qk_plan_gemm(weights.get(), &args, nullptr), Refused({"plan is NULL"}));
}

}  // namespace
}  // namespace qk::test
