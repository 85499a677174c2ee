// A context's record of faults, for the embedding calls that bring none. It is in pinned memory,
// so checking it costs no copy. Make and destroy it within a BlockingScope.
#pragma once

#include <qkernels.h>

#include <mutex>

namespace qk::cuda {

class FaultRecord {
 public:
  FaultRecord();
  ~FaultRecord();
  FaultRecord(const FaultRecord &) = delete;
  FaultRecord &operator=(const FaultRecord &) = delete;

  [[nodiscard]] qk_fault *address() const { return record_; }

  // If a kernel has finished writing a fault, clears the record and throws QK_BAD_INDEX.
  void report();

 private:
  qk_fault *record_ = nullptr;
  std::mutex mutex_;
};

}  // namespace qk::cuda
