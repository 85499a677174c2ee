#include "lib/cpu/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "lib/core/error.h"
#include "lib/cpu/processor.h"

namespace qk::cpu {
namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void give_way() { std::this_thread::yield(); }

// Whether the condition came true in that time.
template <typename Condition>
bool spin_until(const Condition &condition, std::chrono::microseconds time, void (*pause)()) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (!condition()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      return false;
    }
    pause();
  }
  return true;
}

}  // namespace

// Lives on its caller's stack until `helpers` has fallen to zero.
struct ThreadPool::Loop {
  int64_t count;
  const void *closure;
  Invoke invoke;
  std::fenv_t float_modes{};  // flushing subnormals, say, must not depend on who takes a task
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;  // invited or at work

  // False when no task was left.
  bool run_next_task() {
    const int64_t index = next++;
    if (index < count) {
      invoke(closure, index);
    }
    return index < count;
  }

  // A qk_loop_body. The host's threads get their own modes back.
  static void take_turn(int64_t /*begin*/, int64_t /*end*/, void *data) noexcept {
    auto &loop = *static_cast<Loop *>(data);
    std::fenv_t hosts_modes;
    std::fegetenv(&hosts_modes);
    std::fesetenv(&loop.float_modes);
    while (loop.run_next_task()) {
    }
    std::fesetenv(&hosts_modes);
  }
};

class alignas(kCacheLine) ThreadPool::Worker {
 public:
  explicit Worker(std::chrono::microseconds spin) : spin_(spin), thread_([this] { serve(); }) {}
  ~Worker() {
    stopping_ = true;
    wake();
    thread_.join();
  }
  Worker(const Worker &) = delete;
  Worker &operator=(const Worker &) = delete;

  // Fails unless the worker is idle.
  bool invite(Loop &loop) {
    const bool invited = replace_mail(nullptr, &loop);
    if (invited) {
      wake();
    }
    return invited;
  }

  // Does nothing unless the worker has yet to accept an invitation to this loop.
  void uninvite(Loop &loop) {
    if (replace_mail(&loop, nullptr)) {
      --loop.helpers;
    }
  }

 private:
  // Reads first: a failed exchange would still take the cache line from its owner.
  bool replace_mail(void *expected, void *desired) {
    return mailbox_ == expected && mailbox_.compare_exchange_strong(expected, desired);
  }

  void wake() {
    if (asleep_) {
      mutex_.lock();  // by now the worker either waits or has seen the news
      mutex_.unlock();
      alarm_.notify_one();
    }
  }

  void await_news() {
    const auto has_news = [this] { return mailbox_ != nullptr || stopping_; };
    while (!spin_until(has_news, spin_, give_way)) {
      std::unique_lock lock(mutex_);
      asleep_ = true;
      // Spins again after any wake-up: if the invitation is already gone, another will soon come.
      if (!has_news()) {
        alarm_.wait(lock);
      }
      asleep_ = false;
    }
  }

  void serve() {
    while (!stopping_) {
      await_news();
      auto *loop = static_cast<Loop *>(mailbox_.load());
      if (loop != nullptr && replace_mail(loop, this)) {
        std::fesetenv(&loop->float_modes);
        while (loop->run_next_task()) {
        }
        mailbox_ = nullptr;
        --loop->helpers;
      }
    }
  }

  std::atomic<void *> mailbox_ = nullptr;  // null: idle; a Loop: invited; this worker: at work
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> stopping_ = false;
  std::chrono::microseconds spin_;
  std::mutex mutex_;
  std::condition_variable alarm_;
  std::thread thread_;
};

ThreadPool::ThreadPool(const Threads &threads) : threads_(threads), process_(getpid()) {
  if (threads_.count == 0) {
    threads_.count = usable_cpus();
  }
  try {
    while (threads.parallel_for == nullptr && std::ssize(workers_) + 1 < threads_.count) {
      workers_.push_back(std::make_unique<Worker>(threads.spin));
    }
  } catch (const std::system_error &error) {
    fail(QK_OUT_OF_MEMORY, "cannot start ", threads_.count, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() != process_) {
    for (auto &worker : workers_) {
      // Its thread did not come through the fork, and its mutex may be locked for good.
      [[maybe_unused]] const Worker *abandoned = worker.release();
    }
  }
}

void ThreadPool::run(int64_t count, const void *closure, Invoke invoke) {
  if (count <= 1 || threads() == 1 || getpid() != process_) {
    for (int64_t index = 0; index < count; ++index) {
      invoke(closure, index);
    }
    return;
  }

  Loop loop{count, closure, invoke};
  std::fegetenv(&loop.float_modes);
  if (threads_.parallel_for == nullptr) {
    run_on_workers(loop);
    return;
  }
  threads_.parallel_for(0, std::min<int64_t>(count, threads()), 1, &Loop::take_turn, &loop,
                        threads_.user);
  while (loop.run_next_task()) {  // none is left, unless the host failed
  }
}

void ThreadPool::run_on_workers(Loop &loop) {
  do {
    // Before every task, since workers come free as other callers finish.
    const int64_t wanted = std::min<int64_t>(threads(), loop.count - loop.next) - 1 - loop.helpers;
    int invited = 0;
    for (size_t i = 0; i < workers_.size() && invited < wanted; ++i) {
      invited += workers_[i]->invite(loop) ? 1 : 0;
    }
    if (invited > 0) {
      loop.helpers += invited;  // once, since the first to come are already using its cache line
    }
  } while (loop.run_next_task());

  for (auto &worker : workers_) {
    worker->uninvite(loop);
  }
  const auto finished = [&] { return loop.helpers == 0; };
  if (!spin_until(finished, threads_.spin, relax)) {
    while (!finished()) {
      give_way();  // a helper may be waiting for this very CPU
    }
  }
}

}  // namespace qk::cpu
