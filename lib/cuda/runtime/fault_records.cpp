#include "lib/cuda/runtime/fault_records.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "kernels/embedding/launch.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

int this_thread() {
  thread_local const auto id = static_cast<int>(syscall(SYS_gettid));
  return id;
}

// Signal 0 is never sent.
bool has_ended(int thread) { return syscall(SYS_tgkill, getpid(), thread, 0) != 0; }

qk_fault_kind kind_of(qk_fault &record) { return std::atomic_ref(record.kind); }

}  // namespace

FaultRecords::FaultRecords() {
  check(cudaHostAlloc(reinterpret_cast<void **>(&records_), kRecords * sizeof *records_,
                      cudaHostAllocMapped),
        "allocating the records of faults");
  std::fill_n(records_, kRecords, qk_fault{});
}

FaultRecords::~FaultRecords() {
  cudaFreeHost(records_);  // waits for kernels that may still write to them
}

qk_fault *FaultRecords::record_for(qk_stream stream) {
  if (is_capturing(stream)) {
    return records_;
  }
  const Caller caller{this_thread(), stream};
  const std::scoped_lock lock(mutex_);
  for (const Caller &wanted : {caller, Caller{}}) {
    if (auto *found = std::find(callers_.begin() + 1, callers_.end(), wanted);
        found != callers_.end()) {
      *found = caller;
      return records_ + (found - callers_.begin());
    }
  }
  return records_;
}

void FaultRecords::note_idle(qk_stream stream) {
  const std::scoped_lock lock(mutex_);
  auto *found = std::ranges::find(callers_, Caller{this_thread(), stream});
  if (found != callers_.end() && kind_of(records_[found - callers_.begin()]) == QK_FAULT_NONE) {
    *found = {};
  }
}

void FaultRecords::report(qk_stream stream) {
  const auto should_hear = [stream](const Caller &caller) {
    // Under one handle, each thread has a stream of its own.
    return caller.thread == 0 || caller.thread == this_thread() ||
           (caller.stream == stream && stream != cudaStreamPerThread) || has_ended(caller.thread);
  };
  const std::scoped_lock lock(mutex_);
  std::optional<qk_fault> fault;
  for (int i = 0; i < kRecords; ++i) {
    const qk_fault_kind kind = kind_of(records_[i]);
    if (kind != QK_FAULT_NONE && kind != embedding::kFaultClaimed && should_hear(callers_[i])) {
      fault = records_[i];
      std::atomic_ref(records_[i].kind) = QK_FAULT_NONE;
    }
  }
  if (fault) {
    fail_with(*fault);
  }
}

}  // namespace qk::cuda
