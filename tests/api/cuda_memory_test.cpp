// How much of the device's memory the library takes, and what it does when there is none.
#if QK_HAS_CUDA

#include <chrono>
#include <deque>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

constexpr int64_t kMiB = 1 << 20;

int64_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  cuda_ok(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

// All the memory that there is, in pieces of down to 1 MiB.
std::vector<OwnedMemory> take_all_memory(qk_context *context) {
  std::vector<OwnedMemory> pieces;
  for (int64_t size = int64_t{1} << 36; size >= kMiB; size /= 2) {
    for (void *memory = nullptr; qk_allocate(context, size, &memory) == QK_OK;) {
      pieces.emplace_back(static_cast<uint8_t *>(memory), DestroyIn{context});
    }
  }
  return pieces;
}

CUDA_TEST("fault: small weights waste device memory", "[memory][faults][heavy][alone]") {
  const PlainWeights plain = random_weights({.n = 1024, .k = 2048});
  const int64_t block_size = block_of(pack(context, plain).get()).size;  // and loads the kernels
  const int64_t before = free_bytes();
  std::vector<OwnedWeights> all;
  while (all.size() < 300) {
    all.push_back(pack(context, plain));
  }
  CHECK(before - free_bytes() <= 300 * block_size * 105 / 100);
  all.clear();
  CHECK(before - free_bytes() <= 4 * kMiB);
}

CUDA_TEST("calls that follow one another in a graph share a workspace", "[graph][heavy][alone]") {
  const PlainWeights plain = random_weights({.n = 16, .k = 8192, .g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {.m = 512});
  const OwnedWeights regular = pack(context, random_weights({}));
  const Product between(context, regular.get(), {});
  const OwnedStream stream = create_stream(context);
  const int64_t workspace = plan_of(weights.get(), product.args).workspace_size;
  REQUIRE(workspace >= 8 * kMiB);
  const int64_t before = free_bytes();
  const Graph graph(stream.get(), [&] {
    for (int call = 0; call < 64; ++call) {
      product.enqueue(stream.get());
      between.enqueue(stream.get());
      between.enqueue(stream.get());
    }
  });
  CHECK(before - free_bytes() < 16 * workspace);
  graph.run();
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("fault: destroyed graphs keep their workspaces", "[graph][faults][heavy][alone]") {
  const OwnedWeights weights =
      pack(context, random_weights({.n = 16, .k = 8192, .g_idx = GroupIndex::kShuffled}));
  const Product product(context, weights.get(), {.m = 256});
  const OwnedStream stream = create_stream(context);
  const int64_t before = free_bytes();
  std::deque<Graph> graphs;
  for (int i = 0; i < 512; ++i) {
    graphs.emplace_back(stream.get(), [&] { product.enqueue(stream.get()); }).launch();
  }
  CHECK(before - free_bytes() >= 1024 * kMiB);
  graphs.clear();
  ok(qk_synchronize(context, stream.get()));
  constexpr int64_t kDriversOwn = 64 * kMiB;
  for (int tries = 0; before - free_bytes() > kDriversOwn && tries < 300; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  CHECK(before - free_bytes() <= kDriversOwn);
}

CUDA_TEST("calls are refused when the device is full, and work again after",
          "[memory][heavy][alone]") {
  // Each needs more than the 32 MiB that a pool may hold without using it.
  const PlainWeights plain = random_weights({.n = 8192, .k = 128});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {.m = 2560, .transposed = true, .x_gap = 1});
  REQUIRE(plan_of(weights.get(), product.args).workspace_size > 32 * kMiB);
  const HostMatrix row = random_matrix(QK_FLOAT16, 1, 16384, 1);
  qk_tensor repeated = row.tensor();
  repeated.shape[0] = 8192;
  repeated.strides[1] = 1;  // and 0 between rows
  const QuantizeCall quantize(repeated);
  const PlainWeights large = random_weights({.n = 1, .k = 16384});
  PackCall packing(large);
  for (qk_tensor &tensor : packing.tensors) {
    tensor.shape[0] = 8192;
    tensor.strides[1] = 1;  // and 0 between rows
  }
  const OwnedStream stream = create_stream(context);
  const Refused out_of_memory({"memory"}, QK_OUT_OF_MEMORY);
  {
    const std::vector<OwnedMemory> all = take_all_memory(context);
    qk_weights *made = nullptr;
    CHECK_THAT(qk_pack_weights(context, &packing.args, nullptr, &made), out_of_memory);
    CHECK_THAT(qk_quantize_weights(context, &quantize.args, nullptr, &made), out_of_memory);
    CHECK_THAT(qk_gemm(weights.get(), &product.args, stream.get()), out_of_memory);
    cuda_ok(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    CHECK_THAT(qk_gemm(weights.get(), &product.args, stream.get()), out_of_memory);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
    cudaGraphDestroy(graph);
    ok(qk_synchronize(context, stream.get()));
  }
  CHECK(format_of(packing.run(context).get()).n == 8192);
  CHECK(format_of(quantize.run(context).get()).n == 8192);
  CHECK(product.y.download() == product.y.initial());
  CHECK_FALSE(product.run() == product.y.initial());
  check_weights(context, weights.get(), plain);
}

}  // namespace
}  // namespace qk::test

#endif  // QK_HAS_CUDA
