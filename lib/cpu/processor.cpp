#include "lib/cpu/processor.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <thread>

namespace qk::cpu {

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

int usable_cpus() {
  std::array<cpu_set_t, 8> mask{};  // one cpu_set_t is too short beyond 1,024 CPUs
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    return CPU_COUNT_S(sizeof mask, mask.data());
  }
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace qk::cpu
