#include "lib/cuda/runtime/graph_buffers.h"

#include <algorithm>
#include <bit>

#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

using Reference = std::shared_ptr<GraphBuffers::Buffer>;

// CUDA calls this on a thread of its own, where nothing may call CUDA.
void CUDART_CB orphan(void *reference) {
  const std::unique_ptr<Reference> buffer(static_cast<Reference *>(reference));
  (*buffer)->orphaned = true;
}

void give_to_graph(const Reference &buffer, cudaGraph_t graph) {
  auto reference = std::make_unique<Reference>(buffer);
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, reference.get(), orphan, 1, cudaUserObjectNoDestructorSync),
        "giving a graph its workspace");
  static_cast<void>(reference.release());  // NOLINT(bugprone-unused-return-value): to orphan()
  const cudaError_t retained = cudaGraphRetainUserObject(graph, object);
  cudaUserObjectRelease(object);
  check(retained, "giving a graph its workspace");
}

}  // namespace

GraphBuffers::~GraphBuffers() {
  if (own_stream_ != nullptr) {
    for (const Reference &buffer : buffers_) {
      cudaFreeAsync(buffer->memory, own_stream_);
    }
    cudaStreamDestroy(own_stream_);
  }
}

GraphBuffers::Buffer *GraphBuffers::borrow(int64_t bytes, cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long capture = 0;  // NOLINT(google-runtime-int): CUDA's type
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, &capture, &graph), "asking about a capture");
  if (status != cudaStreamCaptureStatusActive) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(buffers_, [&](const Reference &buffer) {
    return buffer->capture == capture && buffer->stream == stream &&
           buffer->thread == std::this_thread::get_id() && !buffer->lent && buffer->bytes >= bytes;
  });
  Buffer &buffer = found != buffers_.end() ? **found : add(capture, graph, stream, bytes);
  buffer.lent = true;
  return &buffer;
}

GraphBuffers::Buffer &GraphBuffers::add(uint64_t capture, cudaGraph_t graph, cudaStream_t stream,
                                        int64_t bytes) {
  if (own_stream_ == nullptr) {
    check(cudaStreamCreateWithFlags(&own_stream_, cudaStreamNonBlocking), "creating a stream");
  }
  std::erase_if(buffers_, [this](const Reference &buffer) {
    return buffer->orphaned && cudaFreeAsync(buffer->memory, own_stream_) == cudaSuccess;
  });

  // Powers of two, so that a graph's growing needs add up to at most twice the largest.
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  const auto buffer = std::make_shared<Buffer>(capture, stream, std::this_thread::get_id(), size);
  buffers_.reserve(buffers_.size() + 1);
  give_to_graph(buffer, graph);
  check(cudaMallocFromPoolAsync(&buffer->memory, size, pool_, own_stream_),
        "allocating a graph's workspace");
  buffers_.push_back(buffer);
  check(cudaStreamSynchronize(own_stream_), "allocating a graph's workspace");
  return *buffer;
}

}  // namespace qk::cuda
