#pragma once

#include <memory>

#include "lib/core/backend.h"

namespace qk::cpu {

// 0 threads: one for each CPU that this process may run on.
std::unique_ptr<Backend> make_backend(int threads);

}  // namespace qk::cpu
