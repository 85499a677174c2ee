// Handles that are given up in any order, with work in flight or beside a capture.

#include <future>

#include "tests/stress/ledger.h"
#include "tests/support/backends.h"
#include "tests/support/embeddings.h"
#include "tests/support/product.h"
#include "tests/support/refusal.h"
#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

// Of handles on a context of their own, with `context` for the buffers. Gives any fault.
std::string give_up_handles(qk_context *context, bool weights_last) {
  const qk_device_type type = info_of(context).device_type;
  OwnedContext own = create_context(type);
  // Both calls need the pool of that context.
  const PlainWeights plain = random_weights({.n = 64, .k = 4096, .g_idx = GroupIndex::kShuffled});
  OwnedWeights weights = pack(own.get(), plain);
  Table table(context, {});
  const qk_tensor rows = table.rows.tensor();
  table.handle = attach(own.get(), embedding_args(table.spec, &rows));
  own.reset();

  const Product product(context, weights.get(), {.m = 3});
  const BagCall bags(context, {&table}, random_batch({&table}, {5, 2000}));
  const OwnedStream stream = create_stream(context);
  const auto repeat = [&](const auto &enqueue) {
    for (int call = 0; call < (type == QK_DEVICE_CUDA ? 500 : 1); ++call) {
      enqueue();
    }
  };
  const auto use_up_weights = [&] {
    repeat([&] { product.enqueue(stream.get()); });
    weights.reset();
  };
  if (!weights_last) {
    use_up_weights();
  }
  repeat([&] { ok(bags.enqueue(stream.get())); });
  table.handle.reset();
  if (weights_last) {
    use_up_weights();
  }
#if QK_HAS_CUDA
  if (type == QK_DEVICE_CUDA && cudaStreamQuery(stream.get()) != cudaSuccess) {
    return "the last handle did not wait";
  }
#endif
  bags.verify();
  return product.fault(plain);
}

BACKEND_TEST("a context may go first, and the last handle waits and frees all",
             "[stress][lifetime]") {
  give_up_handles(context, false);  // fills the tables that are made once
  for (const bool weights_last : {false, true}) {
    CAPTURE(weights_last);
    const Holdings before = Holdings::now();
    // What the library remembers for a thread ends with it.
    const std::string fault =
        std::async(std::launch::async, give_up_handles, context, weights_last).get();
    const std::string leaked = leaks_since(before);
    CHECK(fault == "");
    CHECK(leaked == "");
  }
}

#if QK_HAS_CUDA

CUDA_TEST("a context comes and goes beside another thread's capture", "[stress][lifetime]") {
  const PlainWeights plain = random_weights({.g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  // Any use of the default stream would spoil a capture in this kind.
  cudaStream_t blocking = nullptr;
  cuda_ok(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault));
  const OwnedStream stream(blocking, DestroyIn{context});
  Graph(blocking, [&] {
    product.enqueue(blocking);
    std::async(std::launch::async, [&] {
      pack(create_context(QK_DEVICE_CUDA).get(), plain);
    }).get();
    product.enqueue(blocking);
  }).run();
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("memory that lives only within a graph serves as x, unlike the host's",
          "[stress][lifetime]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  const int64_t bytes = std::ssize(product.x.initial().bytes);
  Graph(stream.get(), [&] {
    void *x = nullptr;
    cuda_ok(cudaMallocAsync(&x, bytes, stream.get()));
    ok(qk_copy(context, x, product.x.data(), bytes, stream.get()));
    qk_gemm_args args = product.args;
    args.x = product.x.initial().bytes.data();
    REQUIRE_THAT(qk_gemm(weights.get(), &args, stream.get()), Refused({"host memory"}));
    args.x = x;
    ok(qk_gemm(weights.get(), &args, stream.get()));
    cuda_ok(cudaFreeAsync(x, stream.get()));
    record(Resource::kPooled, 1);  // the ledger saw only its end
  }).run();
  CHECK(product.fault(plain) == "");
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
