#include "lib/cuda/runtime/pool.h"

#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

Pool::Buffer Pool::allocate(int64_t bytes, cudaStream_t stream) const {
  const UnrelatedToCapture unrelated;
  if (void *borrowed = graph_buffers_.borrow(bytes, stream)) {
    return {borrowed, GiveBack{stream, &graph_buffers_}};
  }
  void *memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes, buffers_.get(), stream),
        "allocating temporary memory");
  return {memory, GiveBack{stream, nullptr}};
}

void Pool::GiveBack::operator()(void *memory) const noexcept {
  if (lender != nullptr) {
    lender->give_back(memory, stream);
    return;
  }
  const UnrelatedToCapture unrelated;
  cudaFreeAsync(memory, stream);
}

}  // namespace qk::cuda
