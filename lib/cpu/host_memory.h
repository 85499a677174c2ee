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

// The workspace of a call: the caller's, which must be large enough, or else one that this owns.
class Workspace {
 public:
  Workspace(void *given, int64_t given_bytes, int64_t needed, const char *query) : data_(given) {
    if (given == nullptr) {
      own_ = allocate_host(needed);
      data_ = own_.get();
    } else {
      require_workspace_bytes(given_bytes, needed, query);
    }
  }

  [[nodiscard]] void *data() const { return data_; }

 private:
  HostMemory own_;
  void *data_;
};

// Either pointer may be null if there is nothing to copy, which memmove does not allow.
inline void copy_host(void *destination, const void *source, int64_t bytes) {
  if (bytes > 0) {
    std::memmove(destination, source, bytes);
  }
}

}  // namespace qk::cpu
