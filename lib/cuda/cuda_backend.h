// The way in to the CUDA backend. It includes no CUDA header, since every build compiles it.
#pragma once

#include <memory>

#include "lib/core/backend.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

struct ForcedMoe;

struct Options {
  int device = 0;
  bool dependent_launch = true;
  int64_t cublas_min_m = 0;
  bool batch_invariant = false;           // never with cuBLAS
  bool wgmma = true;                      // false: as on a card without it
  const Tiling *forced_tiling = nullptr;  // for tests and sweeps, which may change it at any time
  const ForcedMoe *forced_moe = nullptr;  // likewise
};

// False with no driver, no device or no CUDA in this build. True for a GPU that is there but cannot
// be used, so that make_backend() gets to say why.
bool machine_has_gpu();

std::unique_ptr<Backend> make_backend(const Options &options);

}  // namespace qk::cuda
