#include "lib/cuda/runtime/capture.h"

#include <algorithm>

#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// PDL puts data on a graph's edges, which CUDA insists on telling. A driver before 12.3
// cannot be asked in that way, and then no dependency is known.
Nodes dependencies_of(cudaGraphNode_t node) {
#if CUDART_VERSION >= 13000
  const auto ask = cudaGraphNodeGetDependencies;
#else
  const auto ask = cudaGraphNodeGetDependencies_v2;
#endif
  size_t count = 0;
  if (ask(node, nullptr, nullptr, &count) != cudaSuccess || count == 0) {
    cudaGetLastError();
    return {};
  }
  Nodes nodes(count);
  std::vector<cudaGraphEdgeData> edges(count);
  check(ask(node, nodes.data(), edges.data(), &count), "asking about a capture");
  return nodes;
}

}  // namespace

std::optional<Capture> capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;  // NOLINT(google-runtime-int): CUDA's type
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t *tail = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData *edges = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph, &tail, &edges, &count),
        "asking about a capture");
#else
  check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph, &tail, &count),
        "asking about a capture");
#endif
  if (status != cudaStreamCaptureStatusActive) {
    return std::nullopt;
  }
  return Capture{id, graph, {tail, tail + count}};
}

bool Ancestors::found(const Nodes &nodes) const {
  return std::ranges::all_of(nodes, [this](cudaGraphNode_t node) { return found_.contains(node); });
}

bool Ancestors::search_further() {
  if (searched_ == queue_.size()) {
    return false;
  }
  for (cudaGraphNode_t node : dependencies_of(queue_[searched_++])) {
    if (found_.insert(node).second) {
      queue_.push_back(node);
    }
  }
  return true;
}

}  // namespace qk::cuda
