// Yardsticks, timed in the same way as the library. They show whether figures from different
// runs compare. Each returns median microseconds a call.
#pragma once

#include <cstdint>
#include <vector>

#include "bench/options.h"

namespace qk::bench {

// A kernel that only reads that many bytes.
double time_reading(int64_t bytes, const Options &options);

// cudaMemcpyAsync of that many bytes, within the device.
double time_copying(int64_t bytes, const Options &options);

// cuBLAS on float16 weights with float32 sums, for each of the options' batches.
std::vector<double> time_cublas(Shape shape, const Options &options);

}  // namespace qk::bench
