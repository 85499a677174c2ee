#include "lib/cuda/runtime/lasting_pool.h"

#include "lib/core/error.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// cudaDeviceSynchronize would spoil another thread's capture. cudaFree waits for the same work and
// does not, so each piece has a token to free.
struct SharedMemory {
  explicit SharedMemory(const LastingPool &from) : pool(from) {}
  SharedMemory(const SharedMemory &) = delete;
  SharedMemory &operator=(const SharedMemory &) = delete;
  ~SharedMemory() {
    try {
      const BlockingScope scope(pool.device());
      if (token != nullptr) {
        cudaFree(token);
      }
      pool.free(memory);
    } catch (const std::exception &) {  // NOLINT(bugprone-empty-catch)
      // Only a device that has failed or shut down refuses, and its memory has gone with it.
    }
  }

  const LastingPool &pool;
  void *memory = nullptr;
  void *token = nullptr;
};

}  // namespace

PoolHandle create_pool(int device, uint64_t kept_bytes) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a pool of memory");
  PoolHandle handle(pool, cudaMemPoolDestroy);
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "setting up a pool of memory");
  // Never make one stream wait for another just to reuse its memory.
  int allowed = 0;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed),
        "setting up a pool of memory");
  return handle;
}

LastingPool::LastingPool(int device)
    : device_(device), pool_(create_pool(device, 0)), stream_(create_stream(), cudaStreamDestroy) {}

void *LastingPool::allocate(int64_t bytes, const char *what) const {
  const std::string doing = concat("allocating ", bytes, " bytes for ", what);
  void *memory = nullptr;
  const cudaError_t result = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), stream_.get());
  // After a failure too, since that is when the pool gives back what it had gathered.
  check(cudaStreamSynchronize(stream_.get()), doing.c_str());
  check(result, doing.c_str());
  return memory;
}

void LastingPool::free(void *memory) const noexcept {
  if (memory != nullptr) {
    cudaFreeAsync(memory, stream_.get());
    cudaStreamSynchronize(stream_.get());
  }
}

std::shared_ptr<void> LastingPool::allocate_shared(int64_t bytes, const char *what) const {
  const auto shared = std::make_shared<SharedMemory>(*this);
  shared->memory = allocate(bytes, what);
  check(cudaMalloc(&shared->token, 1), "allocating memory");
  return {shared, shared->memory};
}

}  // namespace qk::cuda
