// Counts what this program holds, and refuses allocations on demand. It replaces operator new, and
// the linker sends the other allocating calls through it, so the library needs no hooks.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace qk::test {

enum class Resource { kHost, kAlignedHost, kDevice, kPooled, kPinned, kPool, kStream, kCount };

// How many of each resource are live.
struct Holdings {
  static Holdings now();

  bool operator==(const Holdings &) const = default;
  int64_t operator[](Resource resource) const { return counts[static_cast<int>(resource)]; }

  std::array<int64_t, static_cast<int>(Resource::kCount)> counts{};
};

// What has been gained since then, or "". It gives CUDA's callbacks some time to run.
std::string leaks_since(const Holdings &before);

// While it lives, `granted` allocations succeed and the next fails: alone, or with all after it.
class Shortage {
 public:
  Shortage(int64_t granted, bool lasting);
  ~Shortage();
  Shortage(const Shortage &) = delete;
  Shortage &operator=(const Shortage &) = delete;

  [[nodiscard]] static bool has_struck();
};

// For the allocators.
bool may_allocate();
void record(Resource resource, int64_t change);

}  // namespace qk::test
