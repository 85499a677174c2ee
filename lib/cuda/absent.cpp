// Stands in for the CUDA backend in a CPU-only build.

#include "lib/core/error.h"
#include "lib/cuda/cuda_backend.h"

namespace qk::cuda {

bool machine_has_gpu() { return false; }

std::unique_ptr<Backend> make_backend(const Options & /*options*/) {
  fail(QK_DEVICE_UNAVAILABLE,
       "this is a CPU-only build of the library; for a GPU, build it with CUDA 12.4 or later");
}

}  // namespace qk::cuda
