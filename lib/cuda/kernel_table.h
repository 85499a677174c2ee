// Every kernel in the library.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/gemm/transposed/launch.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/planner.h"

namespace qk::cuda {

const std::vector<Instantiation<mma::Args>> &mma_kernels();
const std::vector<Instantiation<wgmma::Args>> &wgmma_kernels();
const std::vector<Instantiation<transposed::Args>> &transposed_kernels();

template <typename Args>
Kernel<Args> find_kernel(const std::vector<Instantiation<Args>> &family, const Variant &variant) {
  const auto found = std::ranges::find(family, variant, &Instantiation<Args>::variant);
  if (found == family.end()) {
    fail(QK_UNSUPPORTED, "this build has no product kernel for ", name_of(variant.codec),
         "; see QK_CUDA_CODECS");
  }
  return found->kernel;
}

// Loads them all on the current device, since a lazy load at the first launch could wait for the
// whole device. Returns what the loaded code may use.
DeviceLimits load_kernels(int device);

}  // namespace qk::cuda
