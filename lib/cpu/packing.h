// Into and out of the layout of strips.h. Each function is the Job or Backend method of its name.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

void pack_parameters(ThreadPool &pool, const Parameters &parameters, const Strips &strips);
std::optional<Position> pack_codes(ThreadPool &pool, const FormatKernels &kernels,
                                   const CodeSource &source, const Strips &strips);

Parameters unpack_parameters(ThreadPool &pool, const PackedWeights &weights);
void unpack_codes(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                  uint8_t *codes);
void dequantize(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                const Matrix &out);
void gather_rows(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                 const GatherCall &call);

}  // namespace qk::cpu
