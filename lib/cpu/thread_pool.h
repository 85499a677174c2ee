// Parallel loops for any number of calling threads at once.
//
// A caller works on its own loop and invites idle workers to help. It takes back the invitations
// that nobody accepted, so it never waits for a worker that is asleep or helping another caller.
// A worker stays awake for a moment after each loop, because small products come in bursts.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace qk::cpu {

class ThreadPool {
 public:
  // The caller of a loop counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;

  [[nodiscard]] int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(0) to task(count - 1), in any order, with the caller's floating-point modes, and
  // waits for them all. Tasks must not throw. In the child of a fork, the caller does them alone.
  template <typename Task>
  void parallel_for(int64_t count, const Task &task) {
    run(count, &task, [](const void *closure, int64_t index) noexcept {
      (*static_cast<const Task *>(closure))(index);
    });
  }

 private:
  using Invoke = void (*)(const void *closure, int64_t index) noexcept;
  struct Loop;
  class Worker;

  void run(int64_t count, const void *closure, Invoke invoke);

  pid_t process_;  // the one in which the workers exist
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace qk::cpu
