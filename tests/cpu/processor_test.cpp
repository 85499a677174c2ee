#include <sched.h>

#include <catch2/catch_test_macros.hpp>
#include <future>

#include "lib/cpu/cpu_backend.h"

namespace qk::cpu {
namespace {

TEST_CASE("the default number of threads follows the affinity mask", "[cpu][threads]") {
  // On a thread of its own, which takes the narrow mask away with it.
  auto threads = std::async(std::launch::async, [] {
    cpu_set_t one_cpu{};
    CPU_SET(sched_getcpu(), &one_cpu);
    const bool pinned = sched_setaffinity(0, sizeof one_cpu, &one_cpu) == 0;
    return pinned ? make_backend({})->device().processors : -1;
  });
  CHECK(threads.get() == 1);
}

}  // namespace
}  // namespace qk::cpu
