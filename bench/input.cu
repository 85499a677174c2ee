#include <algorithm>

#include "bench/input.h"
#include "bench/random.cuh"

namespace qk::bench {
namespace {

constexpr int kThreads = 256;

// Every pass changes x, so a product that reads it too early fails the check of its result.
__global__ void negate(uint4 *x, int64_t count, uint32_t signs) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) {
    const uint4 words = x[i];
    x[i] = {words.x ^ signs, words.y ^ signs, words.z ^ signs, words.w ^ signs};
  }
}

}  // namespace

Input::Input(const Options &options, DType type, int64_t columns)
    : options_(options),
      type_(type),
      columns_(columns),
      memory_(random_array(
          type, round_up(std::ranges::max(options.batches) * columns, sizeof(uint4)), -1, 1, 4)) {}

double Input::time_reader(int64_t m, int copies, const Call &call) const {
  if (options_.chain) {
    return time_calls(copies, options_.milliseconds, call);
  }
  const int64_t count = ceil_div(m * columns_ * size_of(type_), sizeof(uint4));
  const auto write = [&](int /*copy*/, cudaStream_t stream) {
    negate<<<ceil_div(count, kThreads), kThreads, 0, stream>>>(
        static_cast<uint4 *>(data()), count, type_ == DType::kFloat32 ? 0x80000000U : 0x80008000U);
    check(cudaGetLastError());
  };
  // First, so that x is left as the last call saw it.
  const double writing = time_calls(copies, options_.milliseconds / 4, write);
  const double both = time_calls(copies, options_.milliseconds, [&](int copy, cudaStream_t stream) {
    write(copy, stream);
    call(copy, stream);
  });
  return both - writing;
}

}  // namespace qk::bench
