// Into the layout of strips.h. Each function is the Packer method of its name.
#pragma once

#include "lib/core/job.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

std::optional<Position> find_bad_code(ThreadPool &pool, const WeightFormat &format,
                                      const CodeSource &source);

void pack(ThreadPool &pool, const FormatKernels &kernels, std::span<const Piece> pieces,
          const Strips &strips);

}  // namespace qk::cpu
