#include "bench/timing.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "bench/support.h"
#include "lib/core/arithmetic.h"

namespace qk::bench {
namespace {

// Milliseconds for each of `count` replays, queued back to back so that the card never idles.
std::vector<float> replay(cudaGraphExec_t graph, int count, cudaStream_t stream) {
  std::vector<cudaEvent_t> events(count + 1);
  for (cudaEvent_t &event : events) {
    check(cudaEventCreate(&event));
    check(cudaGraphLaunch(graph, stream));  // the first only warms up
    check(cudaEventRecord(event, stream));
  }
  check(cudaStreamSynchronize(stream));
  std::vector<float> times(count);
  for (int i = 0; i < count; ++i) {
    check(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
  }
  std::ranges::for_each(events, cudaEventDestroy);
  return times;
}

}  // namespace

int copies_to_rotate(int64_t bytes) {
  constexpr int64_t kRotatedBytes = int64_t{256} << 20;
  return static_cast<int>(std::max<int64_t>(ceil_div(kRotatedBytes, bytes), 2));
}

double time_calls(int copies, double milliseconds, const Call &call) {
  const auto calls = static_cast<int>(round_up(16, copies));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (int i = 0; i < calls; ++i) {
    call(i % copies, stream);
  }
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph));

  // The card lowers its clock under sustained load. A rest keeps one figure from slowing the next.
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(2 * milliseconds));
  std::vector<float> times = replay(executable, 1, stream);
  if (const double wanted = milliseconds / times[0]; wanted > 1 || milliseconds >= 10) {
    times = replay(executable, std::clamp(static_cast<int>(wanted), 3, 1000), stream);
  }
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
  std::ranges::sort(times);
  return 1000.0 * times[times.size() / 2] / calls;
}

}  // namespace qk::bench
