// Allocating host memory, with the alignment that qk_allocate promises, and copying it.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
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

// Either pointer may be null if there is nothing to copy, which memmove does not allow.
inline void copy_host(void *destination, const void *source, int64_t bytes) {
  if (bytes > 0) {
    std::memmove(destination, source, bytes);
  }
}

}  // namespace qk::cpu
