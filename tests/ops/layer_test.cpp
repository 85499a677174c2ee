// Whole QuIP# layers on guarded buffers. The Python tests have their tensors and their quantizer.

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/support/backends.h"
#include "tests/support/quantize_call.h"
#include "tests/support/quip_layer.h"
#include "tests/support/refusal.h"

#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

void check_calls(qk_context *context, const QuipLayer &layer, const std::vector<CallSpec> &calls) {
  const OwnedWeights weights = layer.pack(context);
  const qk_weights_format format = format_of(weights.get());
  for (const CallSpec &call : calls) {
    CAPTURE(format.n, format.k, format.codebook, call);
    const Product product(context, weights.get(), call);
    product.enqueue();
    CHECK(layer.explains(product));
    CHECK(plan_of(weights.get(), product.args).workspace_size <=
          sizes_for(context, format, call.m).workspace_size);
  }
}

BACKEND_TEST("a layer takes every kind of call", "[layer]") {
  const std::vector<CallSpec> calls = in_both_directions({
      {.m = 1},
      {.m = 3,
       .x_type = QK_BFLOAT16,
       .bias_type = QK_FLOAT32,
       .addend = Addend::kSeparate,
       .x_gap = 8},
      {.m = 5, .x_type = QK_FLOAT32, .bias_type = QK_FLOAT16, .own_workspace = true},
      {.m = 2,
       .bias_type = QK_BFLOAT16,
       .addend = Addend::kInPlace,
       .x_gap = 3,
       .y_gap = 1,
       .x_shift = 1,
       .y_shift = 1},
      {.m = 140,
       .y_type = QK_FLOAT32,
       .addend = Addend::kInPlace,
       .y_gap = 4,
       .own_workspace = true},
  });
  check_calls(context, {896, 256}, calls);
  check_calls(context, {344, 160, QK_CODEBOOK_E8P12_RVQ3B}, calls);
  check_calls(context, {32, 14336, QK_CODEBOOK_E8P12_RVQ4B}, calls);
}

BACKEND_TEST("a tall call on a layer runs in slices", "[layer][heavy]") {
  check_calls(context, {16384, 8},
              {{.m = 2100, .addend = Addend::kInPlace, .own_workspace = true},
               {.m = 1100, .transposed = true, .x_type = QK_FLOAT32}});
}

BACKEND_TEST("a layer refuses a workspace that is too small", "[layer]") {
  const OwnedWeights weights = QuipLayer(64, 64).pack(context);
  Product product(context, weights.get(), {.own_workspace = true});
  --product.args.workspace_size;
  CHECK_THAT(qk_gemm(weights.get(), &product.args, nullptr),
             Refused({"workspace_size", "qk_plan_gemm"}));
  CHECK(product.y.download() == product.y.initial());
}

BACKEND_TEST("the flat call takes a layer", "[layer]") {
  const QuipLayer layer(96, 128, QK_CODEBOOK_E8P12_RVQ3B);
  const OwnedWeights weights = layer.pack(context);
  const Product product(context, weights.get(), {.bias_type = QK_FLOAT16});
  const qk_gemm_args &args = product.args;
  ok(qk_matvec_e8p(weights.get(), QK_FLOAT16, args.m, args.x, args.bias, args.y, nullptr));
  CHECK(layer.explains(product));
}

BACKEND_TEST("a quantized layer dequantizes to nearly its floats", "[layer][quantize]") {
  const HostMatrix floats = random_matrix(QK_FLOAT16, 48, 1024, 5);
  const DeviceMatrix weight(context, converted(floats, QK_FLOAT16, 3), 1);
  for (const auto &[codebook, bound] : {std::pair(QK_CODEBOOK_E8P12, 0.1),
                                        {QK_CODEBOOK_E8P12_RVQ3B, 0.034},
                                        {QK_CODEBOOK_E8P12_RVQ4B, 0.01}}) {
    QuantizeCall call(weight.tensor());
    call.args.bits = 0;
    call.args.group_size = 0;
    call.args.codebook = codebook;
    const DeviceMatrix values(context, blank_matrix(QK_BFLOAT16, 48, 1024, 5));
    const qk_tensor out = values.tensor();
    ok(qk_dequantize(call.run(context).get(), &out, nullptr));
    CHECK(sampled_error(values.download(), [&](int64_t row) { return row_of(floats, row); }) <
          std::sqrt(bound));
  }
}

#if QK_HAS_CUDA

CUDA_TEST("a graph captures a layer's first call", "[layer][graph]") {
  const QuipLayer layer(768, 512);
  const OwnedStream stream = create_stream(context);
  for (const bool own_workspace : {true, false}) {
    const OwnedWeights weights = layer.pack(create_context(QK_DEVICE_CUDA).get());
    const Product product(context, weights.get(), {.m = 2, .own_workspace = own_workspace});
    const Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
    CHECK(graph.nodes() == plan_of(weights.get(), product.args).launches);
    graph.run();
    CHECK(layer.explains(product));
    const HostMatrix replayed = product.y.download();
    product.reset();
    CHECK(product.run() == replayed);
  }
}

// Each call reads what the one before it wrote, and they share one workspace.
CUDA_TEST("layers that feed each other give the bits of calls that wait", "[layer][heavy]") {
  constexpr int64_t kSize = 6144;
  HostMatrix floats = blank_matrix(QK_FLOAT16, kSize, kSize);
  std::ranges::fill(floats.bytes, 0);
  for (int64_t row = 0; row < kSize; ++row) {
    floats.set(row, (5 * row + 1) % kSize, 0.9);
  }
  QuantizeCall quantize(floats.tensor());
  quantize.args.group_size = 0;
  quantize.args.codebook = QK_CODEBOOK_E8P12_RVQ4B;
  const OwnedWeights weights = quantize.run(context);
  const OwnedStream stream = create_stream(context);
  for (const int64_t m : {1, 40}) {
    const Product product(context, weights.get(), {.m = m, .own_workspace = true});
    const auto chain = [&](bool waits) {
      qk_gemm_args args = product.args;
      for (int step = 0; step < 20; ++step) {
        ok(qk_gemm(weights.get(), &args, stream.get()));
        args.x = std::exchange(args.y, const_cast<void *>(args.x));
        ok(waits ? qk_synchronize(context, stream.get()) : QK_OK);
      }
    };
    chain(true);
    const HostMatrix expected = product.x.download();
    CHECK(std::isnormal(expected.at(0, 0)));
    product.x.reset();
    Graph(stream.get(), [&] { chain(false); }).run();
    CHECK(product.x.download() == expected);
  }
}

#endif

}  // namespace
}  // namespace qk::test
