#include "lib/cuda/runtime/uploader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <future>

#include "lib/core/arithmetic.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

constexpr int kThreads = 4;
constexpr int64_t kLeastBytes = int64_t{4} << 20;  // that are worth starting the threads
constexpr int64_t kHalfBytes = int64_t{15} << 20;  // of the pinned memory

void copy_on_threads(char *destination, const char *source, int64_t bytes) {
  const int64_t share = ceil_div(bytes, kThreads);
  std::array<std::future<void>, kThreads> shares;
  for (int i = 0; i < kThreads; ++i) {
    const int64_t first = std::min(i * share, bytes);
    const std::launch policy =
        i == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
    shares[i] = std::async(policy, [=] {
      std::memcpy(destination + first, source + first, std::min(share, bytes - first));
    });
  }
  std::ranges::for_each(shares, &std::future<void>::get);
}

}  // namespace

void Uploader::prepare(int64_t bytes) {
  // Never wait for another caller's copy. Without the memory, this one's are only slower.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && bytes >= kLeastBytes && pinned_ == nullptr) {
    void *memory = nullptr;
    check(cudaHostAlloc(&memory, 2 * kHalfBytes, cudaHostAllocDefault), "allocating pinned memory");
    pinned_.reset(memory);
  }
}

void Uploader::copy(void *destination, const void *source, int64_t bytes, cudaStream_t stream) {
  // Callers who load side by side bring threads of their own.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || pinned_ == nullptr || bytes < kLeastBytes ||
      attributes_of(source).type != cudaMemoryTypeUnregistered) {
    enqueue_copy(destination, source, bytes, stream);
    return;
  }
  // One half is filled while the device reads the other.
  for (int64_t done = 0; done < bytes; done += kHalfBytes) {
    char *half = static_cast<char *>(pinned_.get()) + done % (2 * kHalfBytes);
    const int64_t count = std::min(kHalfBytes, bytes - done);
    copy_on_threads(half, static_cast<const char *>(source) + done, count);
    check(cudaStreamSynchronize(stream), "copying");
    enqueue_copy(static_cast<char *>(destination) + done, half, count, stream);
  }
  check(cudaStreamSynchronize(stream), "copying");
}

}  // namespace qk::cuda
