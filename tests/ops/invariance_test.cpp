// In a batch-invariant context, a row's bits depend on neither m, its place nor the other rows.
#include <algorithm>
#include <cmath>

#include "tests/support/any_format.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"

namespace qk::test {
namespace {

constexpr int64_t kDistinctRows = 13;  // a prime, so that each meets every place in a tile
constexpr int64_t kLargestBatch = 4096;

OwnedContext invariant_like(const qk_context *context) {
  return create_context(info_of(context).device_type, QK_CONTEXT_BATCH_INVARIANT);
}

// Row i is row i % kDistinctRows.
Bytes repeated(const HostMatrix &distinct, int64_t rows) {
  Bytes bytes;
  while (rows > 0) {
    bytes.insert(bytes.end(), distinct.bytes.begin(), distinct.bytes.end());
    rows -= kDistinctRows;
  }
  return bytes;
}

// The call has no gaps and no addend. Row 0 of x has a NaN, and row 1 is tiny, which shows any
// rescaling that the NaN causes.
void check_invariance(qk_context *context, const qk_weights *weights, CallSpec call) {
  call.m = kDistinctRows;
  INFO(call);
  const Product product(context, weights, call);
  HostMatrix distinct = product.x.initial();
  for (int64_t column = 0; column < distinct.columns; ++column) {
    distinct.set(1, column, distinct.at(1, column) * (call.x_type == QK_FLOAT16 ? 1e-4 : 1e-35));
  }
  distinct.set(0, 3, NAN);
  const int64_t x_bytes = std::ssize(distinct.bytes) / kDistinctRows;
  const int64_t y_bytes = std::ssize(product.y.initial().bytes) / kDistinctRows;
  const DeviceBuffer x(context, repeated(distinct, kDistinctRows + kLargestBatch));
  const auto run = [&](int64_t first, int64_t m) {
    const DeviceBuffer y(context, m * y_bytes);
    qk_gemm_args args = product.args;
    args.m = m;
    args.x = x.data() + first * x_bytes;
    args.y = y.data();
    ok(qk_gemm(weights, &args, nullptr));
    return y.download();
  };

  std::vector<Bytes> alone(kDistinctRows);
  for (int64_t row = 1; row < kDistinctRows; ++row) {
    alone[row] = run(row, 1);
    REQUIRE_FALSE(is_unwritten(alone[row].data(), y_bytes));
  }
  for (const int64_t m : {2, 3, 5, 8, 9, 16, 17, 24, 33, 49, 64, 65, 128, 129, 257, 600, 4096}) {
    if (is_brief() && (m > 257 || !is_sampled())) {
      continue;
    }
    const int64_t first = m % kDistinctRows;
    const Bytes y = run(first, m);
    int64_t differing = 0;
    for (int64_t row = 0; row < m; ++row) {
      const Bytes &expected = alone[(first + row) % kDistinctRows];
      differing += std::equal(expected.begin(), expected.end(), &y[row * y_bytes]) ? 0 : 1;
    }
    CAPTURE(m);
    CHECK(differing == 0);
  }
}

// With float32 y, which hides no difference in the order of sums. A CPU takes smaller weights, and
// one type of x for each scale mode, since it widens them all.
void check_format(qk_context *usual, FormatId format, CallSpec call) {
  const OwnedContext context = invariant_like(usual);
  const bool on_gpu = info_of(usual).device_type == QK_DEVICE_CUDA;
  const int64_t inputs = on_gpu ? 0 : 264;
  const int64_t outputs = on_gpu ? 0 : 16;
  Random random(static_cast<int>(format));
  call.y_type = QK_FLOAT32;
  for (const ScaleMode mode : scale_modes_of(format)) {
    const AnyWeights weights =
        random_weights(context.get(), format, mode, random,
                       call.transposed ? AnyShape{inputs, outputs}
                                       : AnyShape{outputs, inputs, call.activation != 0});
    INFO(weights.description);
    const qk_dtype chosen = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
    for (const qk_dtype type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
      if ((on_gpu && !is_brief()) || type == chosen) {
        call.x_type = type;
        check_product(context.get(), weights.packed.get(), weights.reference, call);
        check_invariance(context.get(), weights.packed.get(), call);
      }
    }
  }
}

FORMAT_TEST("products are invariant", "[invariance]") { check_format(context, format_id, {}); }

FORMAT_TEST("fused products are invariant", "[invariance]") {
  check_format(
      context, format_id,
      {.bias_type = QK_FLOAT16, .norm_gain_type = QK_FLOAT16, .activation = QK_ACTIVATION_SILU});
}

FORMAT_TEST("transposed products are invariant", "[invariance]") {
  check_format(context, format_id, {.transposed = true});
}

BACKEND_TEST("products with a column map or a long k are invariant", "[invariance]") {
  const OwnedContext invariant = invariant_like(context);
  const int64_t k = info_of(context).device_type == QK_DEVICE_CUDA ? 8192 : 1024;
  for (const WeightsSpec &spec :
       {WeightsSpec{.n = 16, .k = 300, .g_idx = GroupIndex::kUnequal}, {.n = k / 32, .k = k}}) {
    INFO(spec);
    check_invariance(invariant.get(), pack(invariant.get(), random_weights(spec)).get(),
                     {.y_type = QK_FLOAT32});
  }
}

// The largest batch of the longer k is more than one workspace holds.
CUDA_TEST("products that may round x are invariant", "[invariance][x_precision][heavy]") {
  const OwnedContext invariant = invariant_like(context);
  for (WeightsSpec spec :
       {WeightsSpec{.bits = 8, .code_type = QK_CODES_E4M3, .in_blocks = true}, {}, {.bits = 8}}) {
    const bool is_int8 = spec.bits == 8 && spec.code_type == QK_CODES_INTEGER;
    for (const int group_size : {128, int{QK_PER_CHANNEL}}) {
      for (const bool fused : {false, true}) {
        spec.n = 200;
        spec.k = fused ? 1000 : 10240;
        spec.group_size = group_size;
        spec.gated = fused;
        INFO(spec);
        check_invariance(invariant.get(), pack(invariant.get(), random_weights(spec)).get(),
                         {.x_type = fused ? QK_FLOAT16 : QK_BFLOAT16,
                          .y_type = QK_FLOAT32,
                          .norm_gain_type = fused ? QK_FLOAT16 : 0,
                          .activation = fused ? QK_ACTIVATION_SILU : 0,
                          .x_precision = is_int8 ? QK_X_PRECISION_INT8 : QK_X_PRECISION_FP8});
      }
    }
  }
}

BACKEND_TEST("whole QuIP# layers are invariant", "[invariance]") {
  const OwnedContext invariant = invariant_like(context);
  const int64_t k = info_of(context).device_type == QK_DEVICE_CUDA ? 3584 : 224;
  const HostMatrix floats = random_matrix(QK_FLOAT32, k / 14, k, 1);
  const qk_tensor tensor = floats.tensor();
  auto args = sized<qk_quantize_args>();
  args.weight = &tensor;
  args.codebook = QK_CODEBOOK_E8P12;
  qk_weights *made = nullptr;
  ok(qk_quantize_weights(invariant.get(), &args, nullptr, &made));
  const OwnedWeights layer(made);
  for (const qk_dtype type : {QK_FLOAT16, QK_FLOAT32}) {
    check_invariance(invariant.get(), made, {.x_type = type, .y_type = QK_FLOAT32});
  }
}

}  // namespace
}  // namespace qk::test
