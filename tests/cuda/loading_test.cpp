// Kernels load format by format, and contexts take the part of a card that they are given.

#include <cudaTypedefs.h>

#include <future>

#include "lib/cuda/runtime/driver.h"
#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/product.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

CUDA_TEST("a format loads beside another thread's capture", "[graph][threads]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  const PlainWeights other = random_weights({.codebook = QK_CODEBOOK_E8P12_RVQ3B});
  OwnedWeights loaded;
  const Graph graph(stream.get(), [&] {
    product.enqueue(stream.get());
    loaded = std::async(std::launch::async, [&] { return pack(context, other); }).get();
    product.enqueue(stream.get());
  });
  graph.run();
  CHECK(product.fault(plain).empty());
  check_weights(context, loaded.get(), other);
}

CUDA_TEST("a capture refuses a format that is not loaded, and goes on", "[graph]") {
  const OwnedContext packer = create_context(QK_DEVICE_CUDA);
  const OwnedWeights original = pack(packer.get(), random_weights({.bits = 3}));
  const qk_weights_format format = format_of(original.get());
  const Block block = block_of(original.get());
  const OwnedStream stream = create_stream(context);
  qk_weights *weights = nullptr;
  const auto attach = [&] {
    return qk_attach_weights_as(context, &format, block.data, block.size, 0, stream.get(),
                                &weights);
  };
  const Graph refused(stream.get(), [&] { CHECK_THAT(attach(), Refused({"int3", "capturing"})); });
  ok(attach());
  const OwnedWeights first(weights);
  const Graph allowed(stream.get(), [&] { ok(attach()); });
  const OwnedWeights second(weights);
}

template <typename Function>
Function driver_call(const char *name) {
  void *address = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  cuda_ok(cudaGetDriverEntryPointByVersion(name, &address, 12040, cudaEnableDefault, &found));
#else
  cuda_ok(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &found));
#endif
  if (address == nullptr) {
    SKIP("the driver has no " << name);
  }
  return reinterpret_cast<Function>(address);
}

#define QK_DRIVER(name, ...) \
  REQUIRE(driver_call<PFN_##name##_v12040>(#name)(__VA_ARGS__) == CUDA_SUCCESS)

// The fewest SMs, which have no room for large clusters, as the thread's current context.
class GreenContext {
 public:
  GreenContext() {
    constexpr unsigned kIgnoreCoscheduling = 1;
    CUdevResource all{};
    CUdevResource few{};
    CUdevResourceDesc description = nullptr;
    unsigned groups = 1;
    QK_DRIVER(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    QK_DRIVER(cuDevSmResourceSplitByCount, &few, &groups, &all, nullptr, kIgnoreCoscheduling, 2);
    QK_DRIVER(cuDevResourceGenerateDesc, &description, &few, 1);
    QK_DRIVER(cuGreenCtxCreate, &green_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CUcontext context = nullptr;
    QK_DRIVER(cuCtxFromGreenCtx, &context, green_);
    cuda::driver().get_current_context(&previous_);
    cuda::driver().set_current_context(context);
  }
  ~GreenContext() {
    cuda::driver().set_current_context(previous_);
    destroy_(green_);
  }
  GreenContext(const GreenContext &) = delete;
  GreenContext &operator=(const GreenContext &) = delete;

 private:
  PFN_cuGreenCtxDestroy_v12040 destroy_ =
      driver_call<PFN_cuGreenCtxDestroy_v12040>("cuGreenCtxDestroy");
  CUgreenCtx green_ = nullptr;
  CUcontext previous_ = nullptr;
};

// These shapes take large clusters where there are any.
CUDA_TEST("a green context needs no large clusters", "[heavy][alone]") {
  const GreenContext green;
  const OwnedContext inside = create_context(QK_DEVICE_CUDA);
  check_products(inside.get(), {.n = 128, .k = 16384}, {{.m = 1}, {.m = 64}, {.m = 300}});
}

}  // namespace
}  // namespace qk::test
