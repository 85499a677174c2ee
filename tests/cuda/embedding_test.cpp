// What only a GPU has: graphs, kernels that overlap, and several kinds of memory.

#include <algorithm>

#include "tests/support/backends.h"
#include "tests/support/cuda_graph.h"
#include "tests/support/embeddings.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

CUDA_TEST("a graph captures the first bag call, and every replay has the same bits",
          "[embedding][graph]") {
  const Table table(context, {.dim = 24});
  const OwnedStream stream = create_stream(context);
  for (const bool own_workspace : {false, true}) {
    Batch batch = random_batch({&table}, {5, 4000, 0, 700});
    batch.own_workspace = own_workspace;
    const BagCall call(context, {&table}, batch);
    const Graph graph(stream.get(), [&] { ok(call.enqueue(stream.get())); });
    CHECK((!own_workspace || graph.nodes() == 2));
    const HostMatrix expected = check_bags(context, {&table}, batch);
    for (int replay = 0; replay < 20; ++replay) {
      call.y.reset();
      call.workspace.upload(Bytes(call.workspace.size(), kUnwritten));
      graph.run();
      REQUIRE(call.y.download() == expected);
    }
  }
}

// Each call's float16 y is the next one's table, and a maximum over one row copies that row. So a
// kernel that starts or ends too early leaves NaNs, or another link's values.
CUDA_TEST("bag calls that feed each other see finished rows", "[embedding][heavy]") {
  constexpr int64_t kRows = 3000;
  constexpr int kLinks = 40;
  const Table first(context, {.rows = kRows, .dim = 32, .bits = 16});
  Batch batch{.offsets = {0}, .pooling = QK_POOL_MAX, .y_type = QK_FLOAT16, .own_workspace = true};
  for (int64_t row = 0; row < kRows; ++row) {
    batch.indices.insert(batch.indices.end(), row % 1000 == 0 ? 5000 : row % 400,
                         (row + 1) % kRows);
    batch.indices.push_back((row + 1) % kRows);
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  const BagCall call(context, {&first}, batch);
  const DeviceMatrix other(context, call.y.initial());
  const qk_tensor buffers[] = {call.y.tensor(), other.tensor()};
  const OwnedTable tables[] = {attach(context, embedding_args(first.spec, &buffers[0])),
                               attach(context, embedding_args(first.spec, &buffers[1]))};
  HostMatrix expected = call.y.initial();
  expected.fill([&](int64_t row, int64_t column) {
    return first.terms((row + kLinks) % kRows, column).scaled_code;
  });

  const OwnedStream stream = create_stream(context);
  const auto enqueue_chain = [&] {
    for (int link = 0; link < kLinks; ++link) {
      const qk_embedding_table *table = (link == 0 ? first.handle : tables[link % 2]).get();
      qk_embedding_bag_args args = call.args;
      args.tables = &table;
      args.y = buffers[1 - link % 2].data;
      ok(qk_embedding_bag(&args, stream.get()));
    }
  };
  enqueue_chain();
  ok(qk_synchronize(context, stream.get()));
  CHECK(call.y.download() == expected);
  Graph(stream.get(), enqueue_chain).run();
  CHECK(call.y.download() == expected);
}

CUDA_TEST("pinned and managed tables are used in place, and updated in stream order",
          "[embedding]") {
  const Table versions[] = {{context, {}, 1}, {context, {}, 2}};
  const int64_t size = std::ssize(versions[0].rows.initial().bytes);
  const OwnedStream stream = create_stream(context);
  for (const bool pinned : {true, false}) {
    qk_tensor rows = versions[0].rows.tensor();
    cuda_ok(pinned ? cudaMallocHost(&rows.data, size) : cudaMallocManaged(&rows.data, size));
    const std::unique_ptr<void, decltype(&cudaFree)> owner(rows.data,
                                                           pinned ? cudaFreeHost : cudaFree);
    const OwnedTable table = attach(context, embedding_args({}, &rows));
    const qk_embedding_table *handle = table.get();
    const Batch batch = random_batch({versions}, {40, 3});
    BagCall calls[] = {{context, {&versions[0]}, batch}, {context, {&versions[1]}, batch}};
    for (int i = 0; i < 2; ++i) {
      ok(qk_copy(context, rows.data, versions[i].rows.data(), size, stream.get()));
      calls[i].args.tables = &handle;
      ok(calls[i].enqueue(stream.get()));
    }
    ok(qk_synchronize(context, stream.get()));
    std::ranges::for_each(calls, &BagCall::verify);
  }
}

CUDA_TEST("host memory and a small workspace are refused for bags", "[embedding][refusal]") {
  const Table table(context, {});
  const qk_tensor on_host = table.rows.initial().tensor();
  const qk_embedding_args args = embedding_args({}, &on_host);
  qk_embedding_table *handle = nullptr;
  CHECK_THAT(qk_attach_embedding(context, &args, &handle), Refused({"rows is in host memory"}));

  Batch batch = random_batch({&table}, {600});
  batch.own_workspace = true;
  BagCall call(context, {&table}, batch);
  --call.args.workspace_size;
  CHECK_THAT(call.enqueue(), Refused({"workspace_size", "qk_query_bag_workspace"}));
  call.args.indices = batch.indices.data();
  CHECK_THAT(call.enqueue(), Refused({"indices is in host memory"}));
}

}  // namespace
}  // namespace qk::test
