// A handle, and any graph that has captured it, knows its block's format without reading it. So
// every handle in the process has a claim on its block, which packing into that memory consults.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "lib/ops/weights/block.h"

namespace qk {

class Claim {
 public:
  Claim(const char *block, int64_t bytes, const BlockHeader &header);
  ~Claim();
  Claim(const Claim &) = delete;
  Claim &operator=(const Claim &) = delete;

  // Refuses a handle whose block has been packed in another format.
  void require_current(const char *handle = "weights") const;

  [[nodiscard]] bool is_captured() const { return captured_; }
  void note_capture() { captured_ = true; }

  // Whether weights with this header will begin so many bytes into a block. That may be negative.
  using WillHold = std::function<bool(int64_t offset, const BlockHeader &header)>;

  // Call before writing a block. Claims on its memory for what it will not hold are then out of
  // date. Nothing could stop a graph from using one, so if one has been captured this refuses.
  static void before_packing(const char *block, int64_t bytes, const WillHold &will_hold);

 private:
  uintptr_t address_;
  int64_t bytes_;
  BlockHeader header_;
  std::atomic<bool> current_ = true;
  std::atomic<bool> captured_ = false;
};

}  // namespace qk
