// What the operating system tells about the processor.
#pragma once

#include <optional>
#include <string>

namespace qk::cpu {

inline constexpr int kCacheLine = 64;

// The model's name, or "CPU" where the system gives none.
std::string processor_name();

// The CPUs' worth of time, rounded up, that the tightest of this process's control groups allows.
// Tests give another root.
std::optional<int> cpu_quota(const std::string &root = "");

// How many CPUs the calling thread may run on, within that quota; at least one.
int usable_cpus();

}  // namespace qk::cpu
