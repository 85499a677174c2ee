#include "lib/cuda/runtime/graph_buffers.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "lib/cuda/runtime/capture.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

struct Buffer {
  uint64_t capture;
  int64_t bytes;
  void *memory = nullptr;
  bool lent = true;
  Nodes last_use{};
  std::atomic<bool> orphaned{false};  // the graph is gone, and has finished running
};

// A thread of ours must not be inside CUDA while the process shuts that down.
std::mutex exit_mutex;
bool exiting = false;

void stop_sweeping() {
  const std::scoped_lock lock(exit_mutex);
  exiting = true;
}

}  // namespace

struct GraphBuffers::State : std::enable_shared_from_this<State> {
  // What a graph holds of a buffer.
  struct Claim {
    std::weak_ptr<State> state;
    std::shared_ptr<Buffer> buffer;
  };

  explicit State(const LastingPool &memory) : pool(memory) {}

  // CUDA calls this on a thread of its own, where nothing may call CUDA or wait for a call that
  // does.
  static void CUDART_CB orphan(void *given) {
    const std::unique_ptr<Claim> claim(static_cast<Claim *>(given));
    claim->buffer->orphaned = true;
    const std::shared_ptr<State> state = claim->state.lock();
    if (state != nullptr && !state->sweep_is_due.exchange(true)) {
      try {
        std::thread(&State::sweep, state).detach();
      } catch (const std::exception &) {
        state->sweep_is_due = false;  // the next graph's end sweeps for both
      }
    }
  }

  void sweep() noexcept {
    const std::scoped_lock lock(exit_mutex, mutex);
    sweep_is_due = false;
    if (exiting || buffers.empty()) {
      return;
    }
    try {
      const BlockingScope scope(pool.device());
      std::erase_if(buffers, [this](const std::shared_ptr<Buffer> &buffer) {
        const bool orphaned = buffer->orphaned;
        pool.free(orphaned ? buffer->memory : nullptr);
        return orphaned;
      });
    } catch (const std::exception &) {  // NOLINT(bugprone-empty-catch)
      // Only a device that has failed refuses, and its memory has gone with it.
    }
  }

  // One whose last use the stream's next node will follow. Being in the same stream does not mean
  // that, since a caller may change a capture's dependencies.
  [[nodiscard]] Buffer *find(const Capture &capture, int64_t bytes) const {
    std::vector<Buffer *> fitting;
    for (const auto &buffer : buffers) {
      if (buffer->capture == capture.id && !buffer->lent && buffer->bytes >= bytes) {
        fitting.push_back(buffer.get());
      }
    }
    Ancestors ancestors(capture.tail);
    do {
      for (Buffer *buffer : fitting) {
        if (ancestors.found(buffer->last_use)) {
          return buffer;
        }
      }
    } while (!fitting.empty() && ancestors.search_further());
    return nullptr;
  }

  void *add(const Capture &capture, int64_t bytes) {
    [[maybe_unused]] static const int registered = std::atexit(stop_sweeping);
    // Powers of two, so that a graph's growing needs add up to at most twice the largest.
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    const auto buffer = std::make_shared<Buffer>(capture.id, size);
    give_to_graph(buffer, capture.graph);
    buffers.push_back(buffer);
    buffer->memory = pool.allocate(size, "a graph's workspace");
    return buffer->memory;
  }

  void give_to_graph(const std::shared_ptr<Buffer> &buffer, cudaGraph_t graph) {
    auto claim = std::make_unique<Claim>(Claim{weak_from_this(), buffer});
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, claim.get(), orphan, 1, cudaUserObjectNoDestructorSync),
          "giving a graph its workspace");
    static_cast<void>(claim.release());  // NOLINT(bugprone-unused-return-value): to orphan()
    const cudaError_t retained = cudaGraphRetainUserObject(graph, object);
    cudaUserObjectRelease(object);
    check(retained, "giving a graph its workspace");
  }

  const LastingPool &pool;  // gone once `buffers` has been emptied for the last time
  std::atomic<bool> sweep_is_due = false;
  std::mutex mutex;
  std::vector<std::shared_ptr<Buffer>> buffers;
};

GraphBuffers::GraphBuffers(const LastingPool &pool) : state_(std::make_shared<State>(pool)) {}

GraphBuffers::~GraphBuffers() {
  const std::scoped_lock lock(state_->mutex);
  for (const auto &buffer : state_->buffers) {
    state_->pool.free(buffer->memory);
  }
  state_->buffers.clear();
}

void *GraphBuffers::borrow(int64_t bytes, cudaStream_t stream) const {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) {
    return nullptr;
  }
  const std::scoped_lock lock(state_->mutex);
  if (Buffer *buffer = state_->find(*capture, bytes)) {
    buffer->lent = true;
    return buffer->memory;
  }
  return state_->add(*capture, bytes);
}

void GraphBuffers::give_back(void *memory, cudaStream_t stream) const noexcept {
  try {
    std::optional<Capture> capture = capture_of(stream);
    const std::scoped_lock lock(state_->mutex);
    const auto buffer = std::ranges::find(state_->buffers, memory, &Buffer::memory);
    if (capture && buffer != state_->buffers.end()) {
      (*buffer)->last_use = std::move(capture->tail);
      (*buffer)->lent = false;
    }
  } catch (const std::exception &) {  // NOLINT(bugprone-empty-catch)
    // The buffer then serves no other call.
  }
}

}  // namespace qk::cuda
