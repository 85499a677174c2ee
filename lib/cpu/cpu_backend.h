#pragma once

#include <memory>

#include "lib/core/backend.h"

namespace qk::cpu {

enum class Instructions { kBest, kPortable };

struct Options {
  int threads = 0;  // 0: one for each CPU that this process may run on
  Instructions instructions = Instructions::kBest;
  bool batch_invariant = false;
};

std::unique_ptr<Backend> make_backend(const Options &options);

}  // namespace qk::cpu
