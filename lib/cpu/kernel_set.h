// The inner loops, which lib/cpu/simd/ compiles once for each instruction set.
#pragma once

#include <cstdint>

#include "lib/core/embedding/bags.h"
#include "lib/core/formats/quantize.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {

enum class Method {
  kDirect,   // decodes into registers, again for every few rows of x
  kBlocked,  // decodes into the first-level cache, once for all rows of x
};

// sums += x * W^T or x * W, for 16 outputs. Those are rows of W, and the inputs its stored columns;
// in a transposed product it is the other way round.
struct StripProduct {
  const Strips *weights;
  int64_t first_output;  // a multiple of 16
  int64_t first_input;   // a multiple of kMaxSpan
  int64_t inputs;        // a multiple of 16; if transposed, at most kMaxSpan
  int64_t x_rows;
  const float *x;  // dense [x_rows, inputs]
  float *sums;     // [x_rows, 16]
  int64_t sums_stride;
  const uint32_t *next_words;  // the first step of a later product, to prefetch
};

using StripKernel = void (*)(const StripProduct &product);

// Pools one feature's bags for some rows of y. The first fault that it meets goes to `fault`.
using BagKernel = void (*)(const Bags &bags, const Feature &feature, int first_row, int end_row,
                           qk_fault &fault);

struct FormatKernels {
  StripKernel (*strip_kernel)(const WeightFormat &format, Method method, bool transposed);
  int64_t (*quantize_group)(const QuantizeTask &task, int64_t row, int64_t group);  // or null
  // Those of step_codes.h.
  void (*write_codes)(const Strips &strips, int64_t row, int64_t column, const StepCodes &codes);
  StepCodes (*read_codes)(const Strips &strips, int64_t row, int64_t column);
  StepWeights (*read_weights)(const Strips &strips, int64_t row, int64_t column);
};

// The build compiles simd/format_kernels.cpp for each instruction set and format.
struct Portable;
struct Avx2;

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
};

const KernelSet &portable_kernels();

// Null unless the processor has AVX2, FMA and F16C.
const KernelSet *avx2_kernels();

// Null unless the processor also has AVX-512, and the rows are whole vectors of it.
BagKernel avx512_bag_kernel(const RowFormat &format, Pooling pooling);

}  // namespace qk::cpu
