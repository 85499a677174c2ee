// What the operating system tells about the processor.
#pragma once

#include <string>

namespace qk::cpu {

// The model's name, or "CPU" where the system gives none.
std::string processor_name();

// How many CPUs the calling thread may run on; at least one.
int usable_cpus();

}  // namespace qk::cpu
