// Buffers that are too large for a stack, made with the context so that no product allocates. The
// system gives them pages only when they are used.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/cpu/host_memory.h"

namespace qk::cpu {

class Scratch {
 public:
  struct GiveBack {
    std::atomic_flag *is_lent;
    void operator()(void * /*buffer*/) const { is_lent->clear(); }
  };
  using Loan = std::unique_ptr<void, GiveBack>;

  Scratch(int buffers, int64_t bytes)
      : bytes_(bytes), is_lent_(buffers), memory_(allocate_host(buffers * bytes)) {}

  // Null if every buffer is lent.
  Loan borrow() {
    auto *buffer = static_cast<char *>(memory_.get());
    for (std::atomic_flag &is_lent : is_lent_) {
      if (!is_lent.test() && !is_lent.test_and_set()) {
        return {buffer, {&is_lent}};
      }
      buffer += bytes_;
    }
    return {};
  }

 private:
  int64_t bytes_;
  std::vector<std::atomic_flag> is_lent_;
  HostMemory memory_;
};

}  // namespace qk::cpu
