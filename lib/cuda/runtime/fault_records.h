// A context's records of faults, for the calls that bring none: one for each thread and stream, so
// that a fault reaches the caller who made it. They are in pinned memory, so checking them costs no
// copy. Make and destroy this within a BlockingScope.
#pragma once

#include <qkernels.h>

#include <array>
#include <mutex>

namespace qk::cuda {

class FaultRecords {
 public:
  FaultRecords();
  ~FaultRecords();
  FaultRecords(const FaultRecords &) = delete;
  FaultRecords &operator=(const FaultRecords &) = delete;

  // For a call by this thread.
  [[nodiscard]] qk_fault *record_for(qk_stream stream);

  // This thread has waited for the stream, so its record there may serve another caller.
  void note_idle(qk_stream stream);

  // Clears the faults that this thread should hear of, and throws QK_BAD_INDEX for one of them.
  void report(qk_stream stream);

 private:
  struct Caller {
    int thread = 0;  // the kernel's number for it; 0: nobody in particular
    qk_stream stream = nullptr;
    bool operator==(const Caller &) const = default;
  };

  // The first is for graphs, which any thread may replay, and for callers beyond the last.
  static constexpr int kRecords = 128;

  qk_fault *records_ = nullptr;
  std::array<Caller, kRecords> callers_;
  std::mutex mutex_;
};

}  // namespace qk::cuda
