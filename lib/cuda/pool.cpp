#include "lib/cuda/pool.h"

#include "lib/cuda/runtime.h"

namespace qk::cuda {

Pool::Pool(int device, uint64_t kept_bytes) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  check(cudaMemPoolCreate(&pool_, &properties), "creating the workspace pool");
  cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
  // Never make one stream wait for another just to reuse its memory.
  int allowed = 0;
  cudaMemPoolSetAttribute(pool_, cudaMemPoolReuseAllowInternalDependencies, &allowed);
  graph_buffers_ = std::make_unique<GraphBuffers>(pool_);
}

Pool::~Pool() {
  const UnrelatedToCapture unrelated;
  graph_buffers_.reset();
  cudaMemPoolDestroy(pool_);  // CUDA defers this until work in flight has freed its buffers
}

Pool::Buffer Pool::allocate(int64_t bytes, cudaStream_t stream) const {
  const UnrelatedToCapture unrelated;
  if (bytes <= GraphBuffers::kMaxBytes) {
    if (GraphBuffers::Buffer *borrowed = graph_buffers_->borrow(bytes, stream)) {
      return {borrowed->memory, GiveBack{stream, borrowed}};
    }
  }
  void *memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes, pool_, stream), "allocating temporary memory");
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
