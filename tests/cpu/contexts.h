// CPU contexts with a choice of kernels, which the C interface does not offer.
#pragma once

#include "lib/api/handles.h"
#include "lib/cpu/cpu_backend.h"
#include "tests/support/handles.h"

namespace qk::test {

using cpu::Instructions;

inline OwnedContext cpu_context(int threads, Instructions instructions = Instructions::kBest) {
  return OwnedContext(new qk_context{cpu::make_backend({threads, instructions})});
}

}  // namespace qk::test
