#include "tests/stress/ledger.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <new>
#include <thread>

namespace qk::test {
namespace {

constexpr int kResources = static_cast<int>(Resource::kCount);

std::array<std::atomic<int64_t>, kResources> live;
std::atomic<bool> rationing;
std::atomic<bool> shortage_lasts;
std::atomic<int64_t> still_granted;

// free() takes memory of every origin, so aligned blocks are known by their addresses.
std::array<std::atomic<void *>, 1024> aligned_blocks;

bool replace_aligned_block(void *old_block, void *new_block) {
  return std::ranges::any_of(aligned_blocks, [&](std::atomic<void *> &slot) {
    void *expected = old_block;
    return slot.load(std::memory_order_relaxed) == old_block &&
           slot.compare_exchange_strong(expected, new_block);
  });
}

}  // namespace

Holdings Holdings::now() {
  Holdings holdings;
  std::ranges::copy(live, holdings.counts.begin());
  return holdings;
}

std::string leaks_since(const Holdings &before) {
  constexpr const char *kNames[kResources] = {"host blocks",   "aligned blocks", "device blocks",
                                              "pooled blocks", "pinned blocks",  "pools",
                                              "streams"};
  Holdings after = Holdings::now();
  for (int tries = 0;
       !std::ranges::equal(after.counts, before.counts, std::less_equal{}) && tries < 500;
       ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    after = Holdings::now();
  }
  std::string leaks;
  for (int i = 0; i < kResources; ++i) {
    if (const int64_t change = after.counts[i] - before.counts[i]; change > 0) {
      leaks += std::to_string(change) + " " + kNames[i] + "; ";
    }
  }
  return leaks;
}

Shortage::Shortage(int64_t granted, bool lasting) {
  still_granted = granted;
  shortage_lasts = lasting;
  rationing = true;
}

Shortage::~Shortage() { rationing = false; }

bool Shortage::has_struck() { return still_granted < 0; }

bool may_allocate() {
  if (!rationing) {
    return true;
  }
  const int64_t left = still_granted--;
  return left > 0 || (left < 0 && !shortage_lasts);
}

void record(Resource resource, int64_t change) { live[static_cast<int>(resource)] += change; }

}  // namespace qk::test

using qk::test::Resource;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming): the linker's
extern "C" {

int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
  if (!qk::test::may_allocate() || __real_posix_memalign(memory, alignment, size) != 0) {
    return ENOMEM;
  }
  if (!qk::test::replace_aligned_block(nullptr, *memory)) {
    std::abort();  // the list is too short for this test
  }
  record(Resource::kAlignedHost, 1);
  return 0;
}

void __wrap_free(void *memory) {
  if (memory != nullptr && qk::test::Holdings::now()[Resource::kAlignedHost] > 0 &&
      qk::test::replace_aligned_block(memory, nullptr)) {
    record(Resource::kAlignedHost, -1);
  }
  __real_free(memory);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming)

namespace {

constexpr std::align_val_t kUsualAlignment{__STDCPP_DEFAULT_NEW_ALIGNMENT__};

void give_back(void *memory) noexcept {
  record(Resource::kHost, memory != nullptr ? -1 : 0);
  __real_free(memory);
}

}  // namespace

// The standard library's other forms call these.
void *operator new(size_t size, std::align_val_t alignment) {
  void *memory = nullptr;
  if (!qk::test::may_allocate() ||
      __real_posix_memalign(&memory, std::max(static_cast<size_t>(alignment), sizeof memory),
                            std::max<size_t>(size, 1)) != 0) {
    throw std::bad_alloc();
  }
  record(Resource::kHost, 1);
  return memory;
}
void *operator new(size_t size) { return operator new(size, kUsualAlignment); }
void operator delete(void *memory) noexcept { give_back(memory); }
void operator delete(void *memory, size_t /*size*/) noexcept { give_back(memory); }
void operator delete(void *memory, std::align_val_t /*alignment*/) noexcept { give_back(memory); }
void operator delete(void *memory, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  give_back(memory);
}
