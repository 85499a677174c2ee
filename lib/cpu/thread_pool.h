// Parallel loops for any number of calling threads at once.
//
// A caller works on its own loop and invites idle workers to help. It takes back the invitations
// that nobody accepted, so it never waits for a worker that is asleep or helping another caller.
// A worker stays awake for a moment after each loop, because small products come in bursts.
//
// A host that has threads of its own may lend them instead, since two pools would spin against each
// other. Each of its indices is then a thread's turn to take tasks until none is left.
#pragma once

#include <qkernels.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

namespace qk::cpu {

struct Threads {
  int count = 0;  // with the caller of a loop; 0: usable_cpus()
  // Longer than an interpreter takes between two products. Waking a thread costs as much as a small
  // product does.
  std::chrono::microseconds spin{200};
  qk_parallel_for parallel_for = nullptr;  // the host's
  void *user = nullptr;
};

class ThreadPool {
 public:
  explicit ThreadPool(const Threads &threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;

  [[nodiscard]] int threads() const { return threads_.count; }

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
  void run_on_workers(Loop &loop);

  Threads threads_;
  pid_t process_;  // the one in which the workers exist
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace qk::cpu
