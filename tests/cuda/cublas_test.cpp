// The option to dequantize and call cuBLAS.

#include <cstdlib>

#include "lib/cuda/gemm/cublas_plan.h"
#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/far_rows.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

constexpr int64_t kThreshold = 20;

OwnedContext cublas_context(int64_t min_m = kThreshold) {
  if (std::getenv("CUDA_FORCE_PTX_JIT") != nullptr) {
    SKIP("cuBLAS does not start without its machine code");
  }
  auto options = sized<qk_context_options>();
  options.device_type = QK_DEVICE_CUDA;
  options.cublas_min_m = min_m;
  qk_context *context = nullptr;
  const qk_status status = qk_create(&options, &context);
  if (status == QK_UNSUPPORTED) {
    SKIP(qk_last_error());
  }
  ok(status);
  return OwnedContext(context);
}

// cuBLAS loads hundreds of megabytes of code, which takes the sanitizers too long.
CUDA_TEST("cuBLAS takes over at the threshold", "[cublas][heavy]") {
  const OwnedContext own = cublas_context();
  const OwnedWeights weights = pack(own.get(), random_weights({}));
  for (const int64_t m : {kThreshold - 1, kThreshold}) {
    const Product product(own.get(), weights.get(), {.m = m});
    const qk_gemm_plan plan = plan_of(weights.get(), product.args);
    CHECK((std::string(plan.kernel).find("cuBLAS") != std::string::npos) == (m >= kThreshold));
    CHECK(plan.workspace_size <= sizes_for(own.get(), format_of(weights.get()), m).workspace_size);
  }
}

CUDA_TEST("products through cuBLAS take every option", "[cublas][heavy]") {
  const OwnedContext own = cublas_context();
  const std::vector<CallSpec> calls = {
      {.m = 33},
      {.m = 70, .x_type = QK_BFLOAT16, .y_type = QK_FLOAT32, .own_workspace = true},
      {.m = 21, .x_gap = 3, .y_gap = 1, .x_shift = 1, .y_shift = 1, .x_mean = 4},
      {.m = 50, .y_type = QK_BFLOAT16, .bias_type = QK_FLOAT32, .addend = Addend::kInPlace}};
  for (const WeightsSpec &spec : std::initializer_list<WeightsSpec>{
           {.n = 200, .k = 512},
           {.n = 77, .k = 333, .bits = 8, .group_size = QK_PER_CHANNEL, .zeros = Zeros::kInteger},
           {.n = 96,
            .k = 400,
            .group_size = 32,
            .zeros = Zeros::kFloat,
            .g_idx = GroupIndex::kUnequal}}) {
    check_products(own.get(), spec, calls);
  }
  for (const int64_t group_size : {128, int{QK_PER_CHANNEL}}) {
    check_product(own.get(),
                  {.group_size = group_size, .scale_type = QK_FLOAT32, .magnitude = 1e-9},
                  {.m = 40, .y_type = QK_FLOAT32});
  }
}

CUDA_TEST("cuBLAS multiplies large weights in chunks", "[cublas][heavy]") {
  check_products(cublas_context().get(), {.n = 70000, .k = 1024},
                 {{.m = 24}, {.m = 800, .bias_type = QK_FLOAT16}});
}

CUDA_TEST("cuBLAS takes rows more than 2^31 elements apart", "[cublas][heavy]") {
  constexpr int64_t kStride = (int64_t{1} << 31) + 8;
  const OwnedContext own = cublas_context(2);
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(own.get(), plain);
  const Product product(own.get(), weights.get(), {.m = 2});
  const FarRows x(own.get(), product.x.initial(), kStride);
  const FarRows y(own.get(), product.y.initial(), kStride);
  qk_gemm_args args = product.args;
  args.x = x.data();
  args.y = y.data();
  args.x_stride = args.y_stride = kStride;
  ok(qk_gemm(weights.get(), &args, nullptr));
  CHECK(product_fault(y.download(), product.x.initial(), plain, {}, {}, false) == "");
}

CUDA_TEST("a graph captures the first call through cuBLAS", "[cublas][heavy]") {
  const OwnedContext own = cublas_context();
  const PlainWeights plain = random_weights({.n = 320, .k = 640});
  const OwnedWeights weights = pack(own.get(), plain);
  const Product product(own.get(), weights.get(), {.m = 48});
  const OwnedStream stream = create_stream(own.get());
  Graph(stream.get(), [&] { product.enqueue(stream.get()); }).run();
  CHECK(product.fault(plain).empty());
}

TEST_CASE("cuBLAS plans stay within 256 MiB", "[cublas]") {
  for (const int64_t n : {int64_t{1}, int64_t{151936}, kMaxDimension}) {
    for (const int64_t k : {int64_t{1}, int64_t{28672}, cuda::CublasPlan::kMaxK}) {
      const cuda::CublasPlan plan({.format = {.n = n, .k = k}, .m = kMaxBatch, .adds = true});
      CAPTURE(n, k);
      CHECK(plan.summary.workspace_bytes <= int64_t{256} << 20);
      CHECK(plan.chunk_rows >= 1);
    }
  }
}

}  // namespace
}  // namespace qk::test
