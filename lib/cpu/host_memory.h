// Host memory with the alignment that qk_allocate promises.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "lib/core/backend.h"
#include "lib/core/error.h"

namespace qk::cpu {

struct FreeHostMemory {
  void operator()(void *memory) const { std::free(memory); }
};

using HostMemory = std::unique_ptr<void, FreeHostMemory>;

inline HostMemory allocate_host(int64_t bytes) {
  void *memory = nullptr;
  if (posix_memalign(&memory, kAllocationAlignment, bytes) != 0) {
    fail(QK_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes of host memory");
  }
  return HostMemory(memory);
}

}  // namespace qk::cpu
