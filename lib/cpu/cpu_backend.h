#pragma once

#include <memory>

#include "lib/core/backend.h"
#include "lib/cpu/instructions.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

struct Options {
  Threads threads{};
  Instructions instructions = Instructions::kBest;  // which the processor must have
  bool batch_invariant = false;
};

std::unique_ptr<Backend> make_backend(const Options &options);

}  // namespace qk::cpu
