#pragma once

#include <memory>

#include "lib/core/backend.h"

namespace qk::cpu {

enum class Instructions { kBest, kPortable };

// 0 threads: one for each CPU that this process may run on.
std::unique_ptr<Backend> make_backend(int threads, Instructions instructions = Instructions::kBest);

}  // namespace qk::cpu
