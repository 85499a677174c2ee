// Finds kernels, and loads them. Left to CUDA, each would load at its first launch, which can wait
// for the whole device.
#pragma once

#include <algorithm>

#include "kernels/format_kernels.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// Refuses a format that this build has left out.
const FormatKernels &kernels_of(FormatId id);

template <typename Args>
Kernel<Args> find_kernel(const Family<Args> &family, const Variant &variant) {
  const auto found = std::ranges::find(family, variant, &Instantiation<Args>::variant);
  if (found == family.end()) {
    fail(QK_INTERNAL_ERROR, "no kernel was built for ", variant.x_rows, " rows of ",
         variant.x_type);
  }
  return found->kernel;
}

// These work on the current device.

// What the card allows, with the code that the driver has chosen for it.
DeviceLimits query_limits(int device);

// Those that no format has to itself.
void load_shared_kernels(const DeviceLimits &limits);

void load_format_kernels(const DeviceLimits &limits, FormatId id);

}  // namespace qk::cuda
