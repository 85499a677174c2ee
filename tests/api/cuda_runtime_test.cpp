// Living beside a program's own use of the CUDA runtime.
#if QK_HAS_CUDA

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/folder.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// Holds a stream up while it lives, but gives way after a while if the holder is itself held up.
class Roadblock {
 public:
  explicit Roadblock(cudaStream_t stream) : stream_(stream) {
    cuda_ok(cudaLaunchHostFunc(stream, wait, this));
  }
  Roadblock(const Roadblock &) = delete;
  Roadblock &operator=(const Roadblock &) = delete;
  ~Roadblock() {
    standing_ = false;
    cudaStreamSynchronize(stream_);
  }

  [[nodiscard]] bool standing() const { return standing_; }

 private:
  static void wait(void *self) {
    std::atomic<bool> &standing = static_cast<Roadblock *>(self)->standing_;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (standing && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    standing = false;
  }

  cudaStream_t stream_;
  std::atomic<bool> standing_ = true;
};

// Heavy, like the next, because a sanitizer makes launches wait.
CUDA_TEST("a compute call does not wait for its stream", "[streams][heavy][alone]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const OwnedStream stream = create_stream(context);
  for (const CallSpec &call : {CallSpec{.m = 1}, {.m = 40}, {.m = 8, .x_shift = 1}}) {
    INFO(call);
    const Product product(context, weights.get(), call);
    {
      const Roadblock roadblock(stream.get());
      product.enqueue(stream.get());
      CHECK(roadblock.standing());
    }
    CHECK(product.fault(plain) == "");
  }
}

CUDA_TEST("a checkpoint's tensors are read after the default stream's work",
          "[streams][heavy][alone]") {
  const OwnedCheckpoint base = open_config("{}");
  qk_checkpoint *opened = nullptr;
  const DeviceBuffer bits(context, Bytes(4));
  const qk_tensor tensors[] = {
      {sizeof(qk_tensor), QK_UINT8, "up.codes", nullptr, 2, {16, 32}, {}},
      {sizeof(qk_tensor), QK_FLOAT32, "up.scales", nullptr, 2, {16, 1}, {}},
      {sizeof(qk_tensor), QK_INT32, "up.bits", bits.data(), 0, {}, {}}};

  const Roadblock roadblock(nullptr);
  cuda_ok(cudaMemsetAsync(bits.data(), 4, 1, nullptr));
  ok(qk_attach_checkpoint(context, base.get(), tensors, 3, nullptr, &opened));
  const OwnedCheckpoint attached(opened);
  auto entry = sized<qk_entry>();
  ok(qk_get_entry(attached.get(), 0, &entry));
  CHECK(std::strstr(entry.type_name, "4 bits") != nullptr);
}

CUDA_TEST("a blocking call does not wait for other streams", "[streams][heavy][alone]") {
  const PlainWeights plain = random_weights({});
  const HostMatrix floats = random_matrix(QK_FLOAT16, 16, 256, 1);
  const OwnedStream busy = create_stream(context);
  const OwnedStream stream = create_stream(context);
  std::vector<OwnedWeights> made;
  const auto make_weights = [&] {
    made.push_back(PackCall(plain).run(context, stream.get()));
    made.push_back(QuantizeCall(floats.tensor()).run(context, stream.get()));
  };
  make_weights();  // the driver may wait for the device when it first loads a kernel
  const Roadblock roadblock(busy.get());
  make_weights();
  CHECK(roadblock.standing());
}

CUDA_TEST("weights may be destroyed with work in flight", "[streams][heavy][alone]") {
  const PlainWeights plain = random_weights({});
  const PlainWeights other = random_weights({.seed = 2});
  const OwnedWeights neighbour = pack(context, other);  // so that the pool keeps the memory
  OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  {
    const Roadblock roadblock(stream.get());
    product.enqueue(stream.get());
    weights.reset();
    CHECK_FALSE(roadblock.standing());
    weights = pack(context, other);
  }
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("ordinary host memory is refused where a kernel would use it", "[refusal]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  const DeviceBuffer host(cpu.get(), 1 << 16);

  // Each is required, since a kernel that followed such a pointer would spoil all later tests.
  const auto gemm_with = [&](auto field) {
    qk_gemm_args args = product.args;
    args.*field = host.data();
    args.workspace_size = args.workspace == nullptr ? 0 : host.size();
    return qk_gemm(weights.get(), &args, nullptr);
  };
  REQUIRE_THAT(gemm_with(&qk_gemm_args::workspace), Refused({"workspace"}));
  REQUIRE_THAT(gemm_with(&qk_gemm_args::x), Refused({" x "}));
  REQUIRE_THAT(gemm_with(&qk_gemm_args::y), Refused({" y "}));
  REQUIRE_THAT(gemm_with(&qk_gemm_args::bias), Refused({"bias"}));
  REQUIRE_THAT(gemm_with(&qk_gemm_args::addend), Refused({"addend"}));

  qk_tensor out = blank_matrix(QK_FLOAT16, plain.n(), plain.k()).tensor();
  out.data = host.data();
  REQUIRE_THAT(qk_dequantize(weights.get(), &out, nullptr), Refused({"out"}));
  REQUIRE_THROWS(pack_into(context, plain, host));

  CHECK(cudaGetLastError() == cudaSuccess);
  product.enqueue();
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("pinned host memory serves as x", "[memory]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  Product product(context, weights.get(), {});
  const Bytes &x = product.x.initial().bytes;
  void *pinned = nullptr;
  cuda_ok(cudaMallocHost(&pinned, x.size()));
  const std::unique_ptr<void, cudaError_t (*)(void *)> owner(pinned, cudaFreeHost);
  std::memcpy(pinned, x.data(), x.size());
  product.args.x = pinned;
  product.enqueue();
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("the thread's current device is left as it was", "[context]") {
  int devices = 0;
  cuda_ok(cudaGetDeviceCount(&devices));
  if (devices < 2) {
    SKIP("this needs two GPUs");
  }
  cuda_ok(cudaSetDevice(1));
  CHECK_NOTHROW(check_product(create_context(QK_DEVICE_CUDA).get(), {}, {.x_shift = 1}));
  int current = 0;
  cuda_ok(cudaGetDevice(&current));
  cuda_ok(cudaSetDevice(0));
  CHECK(current == 1);
}

}  // namespace
}  // namespace qk::test

#endif  // QK_HAS_CUDA
