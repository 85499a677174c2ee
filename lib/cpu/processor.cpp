#include "lib/cpu/processor.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <thread>

#include "lib/core/arithmetic.h"
#include "lib/core/error.h"

namespace qk::cpu {
namespace {

// Version 2 of control groups has one file, in which no limit is "max". Version 1 has two, and -1.
int64_t quota_in(const std::string &folder) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT_MAX;
}

}  // namespace

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  cpuinfo.exceptions(std::ios::badbit);  // or running out of memory would pass for its end
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "CPU";
}

std::optional<int> cpu_quota(const std::string &root) {
  int64_t least = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  groups.exceptions(std::ios::badbit);
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // A group's parents limit it too, and a container may see its own group as the topmost.
    const std::string mount = concat(root, "/sys/fs/cgroup/", controllers);
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.resize(path.rfind('/'));
      least = std::min(least, quota_in(mount + path));
    }
  }
  return least < INT_MAX ? std::optional(static_cast<int>(least)) : std::nullopt;
}

int usable_cpus() {
  std::array<cpu_set_t, 8> mask{};  // one cpu_set_t is too short beyond 1,024 CPUs
  const int cpus = sched_getaffinity(0, sizeof mask, mask.data()) == 0
                       ? CPU_COUNT_S(sizeof mask, mask.data())
                       : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cpus, 1, cpu_quota().value_or(INT_MAX));
}

}  // namespace qk::cpu
