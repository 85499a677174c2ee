// What a stream has captured so far.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

namespace qk::cuda {

using Nodes = std::vector<cudaGraphNode_t>;

struct Capture {
  uint64_t id = 0;
  cudaGraph_t graph = nullptr;
  Nodes tail;  // what the stream's next node will depend on
};

// Empty unless the stream is capturing.
std::optional<Capture> capture_of(cudaStream_t stream);

// Some nodes and those that they depend on, found nearest first and no further than is asked.
class Ancestors {
 public:
  explicit Ancestors(const Nodes &nodes) : queue_(nodes), found_(nodes.begin(), nodes.end()) {}

  [[nodiscard]] bool found(const Nodes &nodes) const;

  // False once there are no more.
  bool search_further();

 private:
  Nodes queue_;
  size_t searched_ = 0;
  std::unordered_set<cudaGraphNode_t> found_;
};

}  // namespace qk::cuda
