// The inner loops, which lib/cpu/simd/ compiles once for each instruction set.
#pragma once

#include <array>
#include <cstdint>

#include "lib/core/embedding/bags.h"
#include "lib/core/formats/quantize.h"
#include "lib/cpu/slice_product.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {

// Pools one feature's bags for some rows of y. The first fault that it meets goes to `fault`.
using BagKernel = void (*)(const Bags &bags, const Feature &feature, int first_row, int end_row,
                           qk_fault &fault);

// All that is compiled for each format.
struct FormatKernels {
  SegmentKernels segments;
  int64_t (*quantize_group)(const QuantizeTask &task, int64_t row, int64_t group);  // or null
  // Those of step_codes.h.
  void (*write_codes)(const Strips &strips, int64_t row, int64_t column, const StepCodes &codes);
  StepCodes (*read_codes)(const Strips &strips, int64_t row, int64_t column);
  StepWeights (*read_weights)(const Strips &strips, int64_t row, int64_t column);
};

// The build compiles simd/format_kernels.cpp for each instruction set.
struct Portable;
struct Avx2;
struct Avx512;

template <typename Simd, typename Format>
const FormatKernels &instantiate();

// That, for a format of the list.
template <typename Simd>
const FormatKernels &format_kernels(FormatId id);

struct KernelSet {
  const char *name;
  const FormatKernels &(*of_format)(FormatId id);
  // Between float32 and `count` contiguous elements of any float type.
  void (*widen)(const void *source, DType type, int64_t count, float *destination);
  void (*narrow)(const float *source, int64_t count, DType type, void *destination);
  BagKernel (*bag_kernel)(const RowFormat &format, Pooling pooling);

  int max_direct_rows;  // beyond which decoding once is faster
  SliceKernel direct;
  SliceKernel blocked;
  SliceKernel transposed_direct;
  SliceKernel transposed_blocked;
  // Both null where int8 would be no faster.
  SliceKernel int8 = nullptr;
  // Rounds `count` floats, a multiple of 16, for these weights. The groups lie `stride` apart.
  void (*round_x)(const float *x, int64_t count, const Strips &weights, Int8Group *groups,
                  int64_t stride) = nullptr;
};

extern const KernelSet kPortableKernels;
#ifdef __x86_64__
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvxVnniKernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kAvx512VnniKernels;
#endif

}  // namespace qk::cpu
