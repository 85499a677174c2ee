// Defines what the linker calls in place of a function of the CUDA runtime, which stays within
// reach as QK_REAL(name). CMakeLists.txt lists the names. Some are macros, hence the two steps.
#pragma once

#include <cuda_runtime_api.h>

#include "tests/support/backends.h"

#define QK_REAL(name) QK_JOIN(__real_, name)
#define QK_WRAP(name, ...)                           \
  extern "C" cudaError_t QK_REAL(name)(__VA_ARGS__); \
  extern "C" cudaError_t QK_JOIN(__wrap_, name)(__VA_ARGS__)
