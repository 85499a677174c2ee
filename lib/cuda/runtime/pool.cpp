#include "lib/cuda/runtime/pool.h"

#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

cudaMemPool_t create_pool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating the workspace pool");
  return pool;
}

}  // namespace

Pool::Pool(int device, uint64_t kept_bytes)
    : pool_(create_pool(device), cudaMemPoolDestroy), graph_buffers_(pool_.get()) {
  check(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "setting up the workspace pool");
  // Never make one stream wait for another just to reuse its memory.
  int allowed = 0;
  check(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolReuseAllowInternalDependencies, &allowed),
        "setting up the workspace pool");
}

Pool::Buffer Pool::allocate(int64_t bytes, cudaStream_t stream) const {
  const UnrelatedToCapture unrelated;
  if (bytes <= GraphBuffers::kMaxBytes) {
    if (GraphBuffers::Buffer *borrowed = graph_buffers_.borrow(bytes, stream)) {
      return {borrowed->memory, GiveBack{stream, borrowed}};
    }
  }
  void *memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), stream),
        "allocating temporary memory");
  return {memory, GiveBack{stream, nullptr}};
}

void Pool::GiveBack::operator()(void *memory) const noexcept {
  if (borrowed != nullptr) {
    borrowed->lent = false;
    return;
  }
  const UnrelatedToCapture unrelated;
  cudaFreeAsync(memory, stream);
}

}  // namespace qk::cuda
