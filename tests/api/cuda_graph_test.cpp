// Compute calls in CUDA graphs, and blocking calls beside a capture.
#if QK_HAS_CUDA

#include "tests/support/cuda_graph.h"

#include <future>

#include "tests/support/backends.h"
#include "tests/support/chain.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

CUDA_TEST("a graph captures the first call, and gives the bits of a direct one", "[graph]") {
  const OwnedStream stream = create_stream(context);
  for (const GroupIndex g_idx : {GroupIndex::kShuffled, GroupIndex::kNone}) {
    for (const CallSpec &call : {CallSpec{.m = 1}, {.m = 16, .x_shift = 1}, {.m = 40}}) {
      const WeightsSpec spec{.g_idx = g_idx};
      INFO(spec << '\n' << call);
      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(create_context(QK_DEVICE_CUDA).get(), plain);
      const Product product(context, weights.get(), call);
      const Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
      CHECK(product.y.download() == product.y.initial());

      graph.run();
      CHECK(product.fault(plain) == "");
      const HostMatrix replayed = product.y.download();
      product.reset();
      CHECK(product.run() == replayed);
    }
  }
}

CUDA_TEST("graphs own their workspaces, and run side by side", "[graph]") {
  const PlainWeights plain = random_weights({.k = 1000, .g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  const OwnedStream streams[] = {create_stream(context), create_stream(context)};
  // Later rounds get the memory of earlier ones.
  for (uint64_t round = 0; round < 3; ++round) {
    const Product first(context, weights.get(), {.m = 2, .seed = round});
    const Product larger(context, weights.get(), {.m = 30, .transposed = true, .seed = round});
    const Product beside(context, weights.get(), {.m = 2, .seed = round + 10});
    const Graph graph(streams[0].get(), [&] {
      first.enqueue(streams[0].get());
      larger.enqueue(streams[0].get());
    });
    const Graph other(streams[1].get(), [&] { beside.enqueue(streams[1].get()); });
    CHECK(other.nodes() == plan_of(weights.get(), beside.args).launches);
    for (int replay = 0; replay < 10; ++replay) {
      graph.launch();
      other.launch();
    }
    graph.run();
    other.run();
    CHECK(first.fault(plain) + larger.fault(plain) + beside.fault(plain) == "");
  }
}

CUDA_TEST("fault: a graph with a large workspace cannot be cloned", "[graph][faults]") {
  const PlainWeights plain = random_weights({.n = 16, .k = 4096});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {.m = 512, .x_type = QK_FLOAT32});
  const qk_gemm_plan plan = plan_of(weights.get(), product.args);
  REQUIRE(plan.workspace_size > 8 << 20);
  const OwnedStream stream = create_stream(context);
  Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
  CHECK(graph.nodes() == plan.launches);
  graph.become_clone();
  graph.run();
  CHECK(product.fault(plain) == "");
}

CUDA_TEST("fault: parallel branches of one stream share a workspace", "[graph][faults]") {
  const PlainWeights plain = random_weights({.n = 512, .k = 8192, .g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  const Product first(context, weights.get(), {.m = 64, .seed = 1});
  const Product second(context, weights.get(), {.m = 64, .seed = 2});
  const HostMatrix expected[] = {first.run(), second.run()};
  const OwnedStream stream = create_stream(context);
  const Graph graph(stream.get(), [&] {
    first.enqueue(stream.get());
#if CUDART_VERSION >= 13000
    cuda_ok(cudaStreamUpdateCaptureDependencies(stream.get(), nullptr, nullptr, 0,
                                                cudaStreamSetCaptureDependencies));
#else
    cuda_ok(cudaStreamUpdateCaptureDependencies(stream.get(), nullptr, 0,
                                                cudaStreamSetCaptureDependencies));
#endif
    second.enqueue(stream.get());
  });
  for (int replay = 0; replay < 10; ++replay) {
    first.reset();
    second.reset();
    graph.run();
    CHECK((first.y.download() == expected[0] && second.y.download() == expected[1]));
  }
}

CUDA_TEST("a graph captures dequantizing", "[graph]") {
  const PlainWeights plain = random_weights({.g_idx = GroupIndex::kUnequal});
  const OwnedWeights weights = pack(context, plain);
  const DeviceMatrix values(context, blank_matrix(QK_FLOAT32, plain.n(), plain.k()));
  const qk_tensor out = values.tensor();
  const OwnedStream stream = create_stream(context);
  Graph(stream.get(), [&] { ok(qk_dequantize(weights.get(), &out, stream.get())); }).run();
  CHECK(weights_fault(values.download(), plain) == "");
}

CUDA_TEST("fault: a workspace assumed to stay zero", "[graph][faults]") {
  const PlainWeights plain = random_weights({.k = 1000, .g_idx = GroupIndex::kUnequal});
  const OwnedWeights weights = pack(context, plain);
  const OwnedStream stream = create_stream(context);
  for (const int64_t m : {4, 40}) {
    CAPTURE(m);
    const Product product(context, weights.get(), {.m = m, .x_shift = 1, .own_workspace = true});
    const Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
    // With the caller's workspace there is no node but the kernels, so the graph can be cloned.
    CHECK(graph.nodes() == plan_of(weights.get(), product.args).launches);

    product.workspace.upload(Bytes(product.workspace.size(), 0));
    graph.run();
    const HostMatrix first = product.y.download();
    product.reset();
    graph.run();
    CHECK(product.y.download() == first);
    CHECK(product.fault(plain) == "");
  }
}

CUDA_TEST("a graph sees values packed into its block later", "[graph]") {
  const PlainWeights newer = random_weights({.seed = 2});
  const DeviceBuffer block(context, block_of(pack(context, newer).get()).size);
  const OwnedWeights weights = pack_into(context, random_weights({}), block, QK_BLOCK_EARLY_READS);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  const Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
  graph.run();
  pack_into(context, newer, block);
  graph.run();
  CHECK(product.fault(newer) == "");
}

// A graph leaves no time between kernels, so this is where dependent launches overlap the most.
CUDA_TEST("long chains of calls feed each other in a graph", "[graph][heavy]") {
  constexpr int kReplays = 3;
  const OwnedStream stream = create_stream(context);
  for (const int64_t size : {256, 4096}) {
    for (const ChainSpec &spec : varied_chains(size, 101)) {
      INFO(spec);
      const Chain chain(context, spec);
      const Graph graph(stream.get(), [&] { chain.enqueue(stream.get()); });
      for (int replay = 0; replay < kReplays; ++replay) {
        graph.run();
      }
      CHECK(chain.is_right(kReplays));
    }
  }
}

CUDA_TEST("blocking calls do not disturb another thread's capture", "[graph][threads]") {
  const PlainWeights plain = random_weights({.g_idx = GroupIndex::kShuffled});
  const HostMatrix floats = random_matrix(QK_FLOAT16, 16, 256, 1);
  const OwnedWeights weights = pack(context, plain);
  const DeviceBuffer block(context, block_of(weights.get()).size);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  const OwnedStream other_stream = create_stream(context);

  // They are kept until the capture ends, since destroying weights does wait for the device.
  std::vector<OwnedWeights> made;
  PlainWeights unpacked;
  const auto make_weights = [&] {
    made.push_back(PackCall(plain).run(context, other_stream.get()));
    made.push_back(pack_into(context, plain, block));
    made.push_back(QuantizeCall(floats.tensor()).run(context, other_stream.get()));
    unpacked = unpack(made[1].get());
  };
  const Graph graph(stream.get(), [&] {
    product.enqueue(stream.get());
    std::async(std::launch::async, make_weights).get();
    product.enqueue(stream.get());
  });
  graph.run();
  CHECK(product.fault(plain) == "");
  CHECK(unpacked == plain);
  check_weights(context, made[0].get(), plain);
}

}  // namespace
}  // namespace qk::test

#endif  // QK_HAS_CUDA
