#include "lib/cpu/processor.h"

#include <sched.h>

#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <future>
#include <map>

#include "lib/cpu/cpu_backend.h"
#include "tests/support/folder.h"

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

// `files` lie under /sys/fs/cgroup.
std::optional<int> quota_of(const char *groups, const std::map<std::string, const char *> &files) {
  const test::Folder root;
  const auto write = [&](const std::filesystem::path &name, const char *text) {
    std::filesystem::create_directories(root.path() / name.parent_path());
    root.write(name.string(), text);
  };
  write("proc/self/cgroup", groups);
  for (const auto &[name, text] : files) {
    write("sys/fs/cgroup/" + name, text);
  }
  return cpu_quota(root.path());
}

TEST_CASE("the quota of a container is read from its control groups", "[cpu][threads]") {
  CHECK(quota_of("", {}) == std::nullopt);
  CHECK(quota_of("0::/\n", {{"cpu.max", "max 100000\n"}}) == std::nullopt);
  CHECK(quota_of("0::/\n", {{"cpu.max", "250000 100000\n"}}) == 3);
  CHECK(quota_of("0::/a/b:c\n",
                 {{"a/cpu.max", "5000 100000\n"}, {"a/b:c/cpu.max", "400000 100000\n"}}) == 1);

  const char *version1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/\n";
  const std::pair period{"cpu,cpuacct/cpu.cfs_period_us", "50000\n"};
  CHECK(quota_of(version1, {period, {"cpu,cpuacct/cpu.cfs_quota_us", "200000\n"}}) == 4);
  CHECK(quota_of(version1, {period, {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"}}) == std::nullopt);
}

}  // namespace
}  // namespace qk::cpu
