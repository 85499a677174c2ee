// Work that overlaps: calls in flight on a stream, and threads.
#include <future>

#include "tests/support/backends.h"
#include "tests/support/chain.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"

namespace qk::test {
namespace {

void check_chains(qk_context *context, int64_t size, int steps) {
  const OwnedStream stream = create_stream(context);
  for (const ChainSpec &spec : varied_chains(size, steps)) {
    INFO(spec);
    const Chain chain(context, spec);
    chain.enqueue(stream.get());
    ok(qk_synchronize(context, stream.get()));
    CHECK(chain.is_right());
  }
}

BACKEND_TEST("calls feed each other with no wait between them", "[streams]") {
  check_chains(context, 256, 5);
}

CUDA_TEST("long chains of calls feed each other", "[streams][heavy]") {
  check_chains(context, 4096, 305);
  check_chains(create_context(QK_DEVICE_CUDA, QK_CONTEXT_NO_DEPENDENT_LAUNCH).get(), 1024, 29);
}

BACKEND_TEST("a bias may come from the call before", "[streams]") {
  constexpr int kCalls = 20;
  const OwnedWeights weights =
      pack(context, weights_from_steps(64, 2048, 4, 0x1p-11, [](int64_t, int64_t) { return 1; }));
  const DeviceMatrix x(context, constant_matrix(QK_FLOAT16, 1, 2048, 1));
  const HostMatrix zero = constant_matrix(QK_FLOAT16, 1, 64, 0);
  const DeviceMatrix counts[] = {{context, zero}, {context, zero}};
  const OwnedStream stream = create_stream(context);
  for (int call = 0; call < kCalls; ++call) {
    ok(qk_gemm_w4a16(weights.get(), QK_FLOAT16, 1, x.data(), counts[call % 2].data(),
                     counts[1 - call % 2].data(), stream.get()));
  }
  ok(qk_synchronize(context, stream.get()));
  CHECK(counts[kCalls % 2].download() == constant_matrix(QK_FLOAT16, 1, 64, kCalls));
}

BACKEND_TEST("a blocking call starts after the work in its stream", "[streams][heavy]") {
  const OwnedWeights source = pack(context, random_weights({}));
  const HostMatrix floats = dequantize(context, source.get());
  const PlainWeights expected = unpack(QuantizeCall(floats.tensor()).run(context).get());

  // Until the stream reaches the dequantizing, the floats are NaNs, which would be refused.
  const bool on_gpu = info_of(context).device_type == QK_DEVICE_CUDA;
  const Chain delay(context, {.size = 2048, .m = 256, .steps = on_gpu ? 400 : 1});
  const DeviceMatrix late_floats(context, blank_matrix(QK_FLOAT32, floats.rows, floats.columns));
  const QuantizeCall call(late_floats.tensor());
  const OwnedStream stream = create_stream(context);
  delay.enqueue(stream.get());
  ok(qk_dequantize(source.get(), &call.weight, stream.get()));
  CHECK(unpack(call.run(context, stream.get()).get()) == expected);
}

// Gives each thread's complaint, or "".
std::vector<std::string> on_threads(const std::function<std::string(uint64_t thread)> &work) {
  constexpr uint64_t kThreads = 4;
  std::vector<std::future<std::string>> threads;
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, work, thread));
  }
  std::vector<std::string> faults;
  for (auto &thread : threads) {
    faults.push_back(thread.get());
  }
  return faults;
}

BACKEND_TEST("threads share a context and a weight", "[threads][heavy]") {
  const PlainWeights plain = random_weights({.n = 512, .k = 1024, .g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  const auto multiply = [&](uint64_t thread) {
    const OwnedStream stream = create_stream(context);
    const Product product(context, weights.get(), {.m = thread % 2 == 0 ? 3 : 20, .seed = thread});
    const HostMatrix first = product.run();
    for (int round = 0; round < 50; ++round) {
      product.enqueue(stream.get());
      ok(qk_synchronize(context, stream.get()));
      if (product.y.download() != first) {
        return std::string("the bits changed");
      }
    }
    return product.fault(plain);
  };
  for (const std::string &fault : on_threads(multiply)) {
    CHECK(fault == "");
  }
}

BACKEND_TEST("threads pack, multiply and unpack at once", "[threads]") {
  const auto round_trip = [&](uint64_t thread) {
    const PlainWeights plain = random_weights({.n = 100, .k = 512, .seed = thread});
    const OwnedWeights weights = pack(context, plain);
    const Product product(context, weights.get(), {.seed = thread});
    product.enqueue();
    return unpack(weights.get()) == plain ? product.fault(plain) : "other tensors came back";
  };
  for (const std::string &fault : on_threads(round_trip)) {
    CHECK(fault == "");
  }
}

}  // namespace
}  // namespace qk::test
