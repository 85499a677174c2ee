#include "lib/cpu/thread_pool.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cfenv>
#include <chrono>
#include <ctime>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

namespace qk::cpu {
namespace {

using namespace std::chrono_literals;

bool runs_each_task_once(ThreadPool &pool, int64_t count) {
  std::vector<int> runs(count);
  pool.parallel_for(count, [&](int64_t task) { ++runs[task]; });
  return std::count(runs.begin(), runs.end(), 1) == count;
}

bool eventually(const std::function<bool()> &condition) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (!condition() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
  return condition();
}

// Whether all of the pool's threads can be in a task at once, and `holds` on each.
bool on_every_thread(ThreadPool &pool, const std::function<bool()> &holds) {
  std::atomic<int> arrived = 0;
  std::atomic<int> passed = 0;
  pool.parallel_for(pool.threads(), [&](int64_t) {
    ++arrived;
    if (eventually([&] { return arrived == pool.threads(); }) && holds()) {
      ++passed;
    }
  });
  return passed == pool.threads();
}

TEST_CASE("a parallel loop runs each task once", "[cpu][threads]") {
  ThreadPool pool({.count = GENERATE(1, 2, 7)});
  for (const int64_t count : {0, 1, 2, 7, 1000}) {
    CAPTURE(pool.threads(), count);
    CHECK(runs_each_task_once(pool, count));
  }
}

TEST_CASE("many callers share a pool", "[cpu][threads]") {
  ThreadPool pool({.count = 3});
  const auto many_loops = [&] {
    bool right = true;
    for (int loop = 0; loop < 2000; ++loop) {
      right &= runs_each_task_once(pool, loop % 50);
    }
    return right;
  };
  std::vector<std::future<bool>> callers(4);
  std::generate(callers.begin(), callers.end(),
                [&] { return std::async(std::launch::async, many_loops); });
  for (auto &caller : callers) {
    CHECK(caller.get());
  }
}

TEST_CASE("a loop does not wait for workers that another caller holds", "[cpu][threads]") {
  ThreadPool pool({.count = 2});
  std::atomic<bool> held = false;
  std::atomic<bool> released = false;
  auto holder = std::async(std::launch::async, [&] {
    return on_every_thread(pool, [&] {
      held = true;
      return eventually([&] { return released.load(); });
    });
  });
  REQUIRE(eventually([&] { return held.load(); }));
  CHECK(runs_each_task_once(pool, 100));
  released = true;
  CHECK(holder.get());
}

TEST_CASE("idle workers use no CPU, and wake for the next loop", "[cpu][threads]") {
  ThreadPool pool({.count = 4});
  REQUIRE(runs_each_task_once(pool, 100));
  std::this_thread::sleep_for(20ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 50);
  CHECK(on_every_thread(pool, [] { return true; }));
}

TEST_CASE("tasks run with the caller's floating-point modes", "[cpu][threads]") {
  ThreadPool pool({.count = 3});
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    CHECK(on_every_thread(pool, [=] { return std::fegetround() == mode; }));
  }
}

TEST_CASE("workers spin for as long as they are told", "[cpu][threads]") {
  const auto uses_the_cpu = [](std::chrono::microseconds spin) {
    ThreadPool pool({.count = 2, .spin = spin});
    REQUIRE(on_every_thread(pool, [] { return true; }));
    std::this_thread::sleep_for(5ms);
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_SELF, &before);
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(50ms);
    getrusage(RUSAGE_SELF, &after);
    // On a busy machine, a spinning worker gives way more than it runs.
    return std::clock() - start > CLOCKS_PER_SEC / 50 || after.ru_nivcsw > before.ru_nivcsw + 2;
  };
  CHECK(eventually([&] { return uses_the_cpu(1s); }));
  CHECK(eventually([&] { return !uses_the_cpu(0s); }));
}

// A thread for each index. `user` counts the threads that were left with other modes.
void on_new_threads(int64_t begin, int64_t end, int64_t /*grain*/, qk_loop_body body, void *data,
                    void *user) {
  std::vector<std::future<void>> threads;
  for (int64_t index = begin; index < end; ++index) {
    threads.push_back(std::async(std::launch::async, [=] {
      std::fesetround(FE_TOWARDZERO);
      body(index, index + 1, data);
      *static_cast<std::atomic<int> *>(user) += std::fegetround() == FE_TOWARDZERO ? 0 : 1;
    }));
  }
}

TEST_CASE("a host's threads take the tasks, and keep their own modes", "[cpu][threads]") {
  std::atomic<int> changed = 0;
  ThreadPool pool({.count = 3, .parallel_for = &on_new_threads, .user = &changed});
  CHECK(runs_each_task_once(pool, 1000));
  CHECK(on_every_thread(pool, [caller = std::this_thread::get_id()] {
    return std::this_thread::get_id() != caller && std::fegetround() == FE_TONEAREST;
  }));
  CHECK(changed == 0);
}

TEST_CASE("the caller does what a host's loop leaves undone", "[cpu][threads]") {
  ThreadPool pool(
      {.count = 3, .parallel_for = [](int64_t, int64_t, int64_t, qk_loop_body, void *, void *) {}});
  CHECK(runs_each_task_once(pool, 100));
}

TEST_CASE("the child of a fork can use and destroy a pool", "[cpu][threads]") {
  auto pool = std::make_unique<ThreadPool>(Threads{.count = 3});
  REQUIRE(runs_each_task_once(*pool, 100));
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(20);  // ends a child that hangs
    const bool right = runs_each_task_once(*pool, 100);
    pool.reset();
    _exit(right ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace
}  // namespace qk::cpu
