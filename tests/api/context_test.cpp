// Contexts, their memory and their lifetime.
#include <cstdint>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

TEST_CASE("the default context takes a GPU if there is one", "[context]") {
  qk_context *created = nullptr;
  const qk_status status = qk_create(nullptr, &created);
  const OwnedContext context(created);
  if (status == QK_DEVICE_UNAVAILABLE) {  // a GPU that cannot be used
    CHECK(why_no_cuda() != "");
    return;
  }
  ok(status);
  CHECK(info_of(created).device_type == (why_no_cuda().empty() ? QK_DEVICE_CUDA : QK_DEVICE_CPU));
}

BACKEND_TEST("a context describes its device", "[context]") {
  const qk_context_info info = info_of(context);
  CHECK(info.device_index == 0);
  CHECK(info.processors >= 1);
  CHECK(std::string(info.device_name) != "");
}

TEST_CASE("a CPU context has the threads asked for, and the same bits with any", "[context]") {
  const PlainWeights plain = random_weights({.n = 700, .k = 1024});
  std::vector<HostMatrix> results;
  for (const int threads : {1, 5}) {
    auto options = sized<qk_context_options>();
    options.device_type = QK_DEVICE_CPU;
    options.cpu_threads = threads;
    qk_context *created = nullptr;
    ok(qk_create(&options, &created));
    const OwnedContext context(created);
    CHECK(info_of(created).processors == threads);
    results.push_back(Product(created, pack(created, plain).get(), {.y_type = QK_FLOAT32}).run());
  }
  CHECK(results[0] == results[1]);
}

TEST_CASE("bad options are refused", "[context][refusal]") {
  const auto create_with = [](qk_device_type type, auto field, int value) {
    auto options = sized<qk_context_options>();
    options.device_type = type;
    options.*field = value;
    qk_context *context = nullptr;
    const qk_status status = qk_create(&options, &context);
    CHECK(OwnedContext(context) == nullptr);
    return status;
  };
  using Options = qk_context_options;
  CHECK_THAT(create_with(0, &Options::device_type, 7), Refused({"device_type", "7"}));
  CHECK_THAT(create_with(0, &Options::device_index, -1), Refused({"device_index", "-1"}));
  CHECK_THAT(create_with(0, &Options::flags, 64), Refused({"flags", "64"}));
  CHECK_THAT(create_with(QK_DEVICE_CPU, &Options::cpu_threads, -2), Refused({"cpu_threads", "-2"}));
  CHECK_THAT(create_with(QK_DEVICE_CPU, &Options::device_index, 1), Refused({"device_index", "1"}));
  CHECK_THAT(create_with(QK_DEVICE_CUDA, &Options::device_index, 1000),
             Refused({"qk_create"}, QK_DEVICE_UNAVAILABLE));
}

BACKEND_TEST("weights outlive the context that made them", "[context]") {
  // With a g_idx, a product on a GPU needs the pool of that context.
  const PlainWeights plain = random_weights({.g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(create_context(info_of(context).device_type).get(), plain);
  check_weights(context, weights.get(), plain);
  CHECK(unpack(weights.get()) == plain);
}

BACKEND_TEST("memory is aligned, and copies go in every direction", "[memory]") {
  const Bytes sent = random_matrix(QK_FLOAT32, 1, 251, 1).bytes;
  const int64_t size = std::ssize(sent);
  Bytes staged(size);
  Bytes received(size);
  const OwnedMemory first = allocate(context, size);
  const OwnedMemory second = allocate(context, size + 1);
  CHECK(reinterpret_cast<uintptr_t>(first.get()) % 256 == 0);
  CHECK(reinterpret_cast<uintptr_t>(second.get()) % 256 == 0);

  const OwnedStream stream = create_stream(context);
  CHECK((stream == nullptr) == (info_of(context).device_type == QK_DEVICE_CPU));
  ok(qk_copy(context, first.get(), sent.data(), size, stream.get()));
  ok(qk_copy(context, second.get() + 1, first.get(), size, stream.get()));
  ok(qk_copy(context, staged.data(), second.get() + 1, size, stream.get()));
  ok(qk_synchronize(context, stream.get()));
  copy(context, received.data(), staged.data(), size);
  CHECK(received == sent);
}

BACKEND_TEST("nothing may be allocated, copied, freed or destroyed", "[memory]") {
  void *memory = context;
  ok(qk_allocate(context, 0, &memory));
  CHECK(memory == nullptr);
  CHECK(qk_copy(context, nullptr, nullptr, 0, nullptr) == QK_OK);
  CHECK(qk_free(context, nullptr) == QK_OK);
  CHECK(qk_destroy_stream(context, nullptr) == QK_OK);
  CHECK(qk_destroy_weights(nullptr) == QK_OK);
  CHECK(qk_destroy(nullptr) == QK_OK);
}

BACKEND_TEST("running out of memory is reported, and leaves no trace", "[memory][refusal]") {
  void *memory = nullptr;
  CHECK_THAT(qk_allocate(context, int64_t{1} << 55, &memory),
             Refused({"qk_allocate"}, QK_OUT_OF_MEMORY));
  check_product(context, {});
}

}  // namespace
}  // namespace qk::test
