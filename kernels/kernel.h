// How the host names a kernel. Each takes one struct, so lib/cuda launches them all in one way.
#pragma once

namespace qk::cuda {

inline constexpr int kWarpSize = 32;

template <typename Args>
using Kernel = void (*)(Args);

}  // namespace qk::cuda
