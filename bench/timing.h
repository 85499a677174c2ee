#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace qk::bench {

using Call = std::function<void(int copy, cudaStream_t stream)>;

// How many copies of some weights it takes for no call to find its own in the L2 cache.
int copies_to_rotate(int64_t bytes);

// Captures at least 16 calls in a graph, going round the copies, and replays it for about
// `milliseconds`. Returns the median microseconds a call.
double time_calls(int copies, double milliseconds, const Call &call);

}  // namespace qk::bench
