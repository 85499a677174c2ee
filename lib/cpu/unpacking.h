// Out of the layout of strips.h. Each function is the Packer or Products method of its name.
#pragma once

#include "lib/core/backend.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

Parameters unpack_parameters(ThreadPool &pool, const PackedWeights &weights);
void unpack_codes(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                  uint8_t *codes);
void dequantize(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                const Matrix &out);
void gather_rows(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                 const GatherCall &call);

}  // namespace qk::cpu
