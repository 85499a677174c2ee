// Many threads share a context and its weights, while another makes and frees weights of its own.

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "tests/stress/calls.h"
#include "tests/stress/ledger.h"
#include "tests/support/backends.h"
#if QK_HAS_CUDA
#include "lib/cuda/runtime/runtime.h"
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

constexpr int kThreads = 8;
constexpr int kRounds = 10;
constexpr int kBurstCalls = 25;  // enqueued with nothing between them

using Enqueue = std::function<void()>;

#if QK_HAS_CUDA

// The graph is destroyed while it runs. The library is called in the strictest mode of capture,
// but the test's own handling of graphs must not spoil the other threads' captures.
void enqueue_as_graph(qk_stream stream, const Enqueue &enqueue) {
  const cuda::UnrelatedToCapture unrelated;
  const Graph graph(stream, [&] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    cuda_ok(cudaThreadExchangeStreamCaptureMode(&mode));
    enqueue();
    cuda_ok(cudaThreadExchangeStreamCaptureMode(&mode));
  });
  graph.launch();
  graph.launch();
}

// Other processes count too, so run this test alone.
int64_t used_device_bytes() {
  size_t available = 0;
  size_t total = 0;
  cuda_ok(cudaMemGetInfo(&available, &total));
  return static_cast<int64_t>(total - available);
}

#endif  // QK_HAS_CUDA

// With the driver's own.
int64_t used_host_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// One thread's stream and memory.
class Caller {
 public:
  Caller(qk_context *context, const std::vector<MixedCall> &calls,
         const std::vector<Bytes> &expected, uint64_t seed)
      : context_(context),
        calls_(calls),
        expected_(expected),
        random_(seed),
        stream_(create_stream(context)),
        results_(kBurstCalls * padded(std::ranges::max(calls, {}, &MixedCall::y_bytes).y_bytes)),
        blank_(context, std::ssize(results_)),
        ys_(context, std::ssize(results_)) {}

  // Throws if a call fails or gives other bits than it did alone.
  void run_burst() {
    std::array<size_t, kBurstCalls> chosen{};
    std::array<int64_t, kBurstCalls + 1> places{};
    for (int i = 0; i < kBurstCalls; ++i) {
      chosen[i] = random_.bits() % calls_.size();
      places[i + 1] = places[i] + padded(calls_[chosen[i]].y_bytes);
    }
    ok(qk_copy(context_, ys_.data(), blank_.data(), places.back(), stream_.get()));
    submit([&] {
      for (int i = 0; i < kBurstCalls; ++i) {
        ok(calls_[chosen[i]].enqueue(ys_.data() + places[i], stream_.get()));
      }
    });
    ok(qk_copy(context_, results_.data(), ys_.data(), places.back(), stream_.get()));
    ok(qk_synchronize(context_, stream_.get()));
    for (int i = 0; i < kBurstCalls; ++i) {
      const Bytes &expected = expected_[chosen[i]];
      if (!std::equal(expected.begin(), expected.end(), results_.begin() + places[i])) {
        throw std::runtime_error("the bits changed: " + calls_[chosen[i]].name);
      }
    }
  }

 private:
  static int64_t padded(int64_t bytes) { return (bytes + 255) / 256 * 256; }

  void submit(const Enqueue &enqueue) {
#if QK_HAS_CUDA
    if (stream_ != nullptr && random_.one_in(4)) {
      enqueue_as_graph(stream_.get(), enqueue);
      return;
    }
#endif
    enqueue();
  }

  qk_context *context_;
  const std::vector<MixedCall> &calls_;
  const std::vector<Bytes> &expected_;
  Random random_;
  OwnedStream stream_;
  Bytes results_;
  DeviceBuffer blank_;
  DeviceBuffer ys_;
};

// Packs, multiplies and frees until told to stop. Returns how often.
int churn_weights(qk_context *context, const std::atomic<bool> &stop) {
  const PlainWeights plain = random_weights({.n = 64, .k = 512, .g_idx = GroupIndex::kShuffled});
  const auto multiply = [&] { return Product(context, pack(context, plain).get(), {}).run(); };
  const HostMatrix first = multiply();
  int times = 1;
  for (; !stop; ++times) {
    if (multiply() != first) {
      throw std::runtime_error("fresh weights gave other bits");
    }
  }
  return times;
}

// Returns how often weights were packed meanwhile.
int run_round(qk_context *context, std::deque<Caller> &callers, int bursts) {
  std::atomic<bool> stop = false;
  auto churn = std::async(std::launch::async, churn_weights, context, std::cref(stop));
  std::vector<std::future<void>> threads;
  for (Caller &caller : callers) {
    threads.push_back(std::async(std::launch::async, [&caller, bursts] {
      for (int burst = 0; burst < bursts; ++burst) {
        caller.run_burst();
      }
    }));
  }
  for (std::future<void> &thread : threads) {
    CHECK_NOTHROW(thread.get());
  }
  stop = true;
  return churn.get();
}

struct Usage {
  int64_t host_bytes = used_host_bytes();
  int64_t device_bytes = 0;
  Holdings holdings = Holdings::now();
};

Usage usage_of([[maybe_unused]] qk_device_type type) {
  Usage usage;
#if QK_HAS_CUDA
  usage.device_bytes = type == QK_DEVICE_CUDA ? used_device_bytes() : 0;
#endif
  return usage;
}

void check_load(qk_device_type type, int call_count) {
  const OwnedContext context = create_context(type);
  const MixedCalls calls(context.get(), {1, 5, 16, 33, 130});
  std::vector<Bytes> expected;
  for (const MixedCall &call : calls.all()) {
    expected.push_back(result_of(context.get(), call));
  }
  std::deque<Caller> callers;
  for (int thread = 0; thread < kThreads; ++thread) {
    callers.emplace_back(context.get(), calls.all(), expected, thread);
  }

  // The first rounds fill the pools, the library's and the driver's.
  constexpr int kWarmRounds = 3;
  Usage warm;
  int packings = 0;
  for (int round = 1; round <= kRounds; ++round) {
    packings += run_round(context.get(), callers, call_count / (kRounds * kThreads * kBurstCalls));
    warm = round == kWarmRounds ? usage_of(type) : warm;
  }
  const Usage last = usage_of(type);
  CAPTURE(calls.all().size(), packings);
  CHECK(last.host_bytes - warm.host_bytes <= int64_t{4} << 20);
  CHECK(last.device_bytes - warm.device_bytes <= int64_t{64} << 20);  // a pool's step is 32 MiB
  // Only the workspaces of each thread's last graph may linger.
  CHECK(last.holdings[Resource::kPooled] - warm.holdings[Resource::kPooled] <=
        kThreads * kBurstCalls);
  CHECK(last.holdings[Resource::kDevice] == warm.holdings[Resource::kDevice]);
  CHECK(last.holdings[Resource::kAlignedHost] == warm.holdings[Resource::kAlignedHost]);
  CHECK(last.holdings[Resource::kStream] == warm.holdings[Resource::kStream]);
}

BACKEND_TEST("threads under load get the bits of one, and memory stays flat", "[stress][load]") {
  const qk_device_type type = info_of(context).device_type;
  check_load(type, type == QK_DEVICE_CUDA ? 100'000 : 2'000);
}

}  // namespace
}  // namespace qk::test
