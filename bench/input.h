// The x of a product, and the way of timing the calls that read it.
#pragma once

#include <cstdint>

#include "bench/options.h"
#include "bench/support.h"
#include "bench/timing.h"
#include "lib/core/dtype.h"

namespace qk::bench {

// Random rows, as many as the largest of the options' batches.
class Input {
 public:
  Input(const Options &options, DType type, int64_t columns);

  [[nodiscard]] void *data() const { return memory_.get(); }

  // Median microseconds of a call that reads the first m rows, as a model meets it: after an
  // ordinary kernel that wrote them, whose own time is taken off. A chain of bare calls is faster,
  // since PDL starts each while the last one finishes.
  [[nodiscard]] double time_reader(int64_t m, int copies, const Call &call) const;

 private:
  const Options &options_;
  DType type_;
  int64_t columns_;
  DeviceMemory memory_;
};

}  // namespace qk::bench
