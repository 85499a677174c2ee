// Calls that feed each other. Each reads the output of the one before it, and adds into what that
// one read:
//
//   y[s + 1] = y[s] * W^T + y[s - 1]
//
// W is a skew-symmetric permutation, under which small integers stay small and exact, and a wrong
// value never fades. So a single early read or write shows at the end.
#pragma once

#include <array>
#include <iosfwd>
#include <vector>

#include "tests/support/device_memory.h"
#include "tests/support/plain_weights.h"

namespace qk::test {

struct ChainSpec {
  int64_t size = 256;  // n and k; even
  int64_t m = 1;
  int steps = 13;  // the values repeat after 12
  int bits = 4;
  bool irregular_groups = false;
  int64_t shift = 0;           // elements from an aligned address
  bool own_workspace = false;  // one for all the calls
};

std::ostream &operator<<(std::ostream &out, const ChainSpec &spec);

// Chains on every kind of kernel, with and without a workspace.
std::vector<ChainSpec> varied_chains(int64_t size, int steps);

class Chain {
 public:
  Chain(qk_context *context, const ChainSpec &spec);

  void enqueue(qk_stream stream) const;

  // After all that was enqueued has run `times` over.
  [[nodiscard]] bool is_right(int times = 1) const;

 private:
  ChainSpec spec_;
  OwnedWeights weights_;
  std::array<DeviceMatrix, 2> values_;
  DeviceBuffer workspace_;
};

}  // namespace qk::test
