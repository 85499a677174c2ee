// Builds the KernelSet of an instruction set. A new codec is a decoder and a case in
// panel_kernel().
#pragma once

#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/bag_kernel.h"
#include "lib/cpu/simd/blocked_kernel.h"
#include "lib/cpu/simd/convert.h"
#include "lib/cpu/simd/direct_kernel.h"
#include "lib/cpu/simd/integer_decoder.h"

namespace qk::cpu {

template <typename Simd, typename Decoder>
PanelKernel kernel_with(const WeightFormat &format, Method method) {
  if (method == Method::kBlocked) {
    return &blocked_kernel<Simd, Decoder>;
  }
  return format.has_offsets() ? &direct_kernel<Simd, Decoder, true>
                              : &direct_kernel<Simd, Decoder, false>;
}

template <typename Simd>
PanelKernel panel_kernel(const WeightFormat &format, Method method) {
  switch (format.codec) {
    case Codec::kInt4:
      return kernel_with<Simd, IntegerDecoder<Simd, 4>>(format, method);
    default:
      return kernel_with<Simd, IntegerDecoder<Simd, 8>>(format, method);
  }
  __builtin_unreachable();
}

// The shared quantizer, inlined whole so that it is compiled for this instruction set.
template <typename Simd>
[[gnu::flatten]] int64_t inlined_quantize_group(const QuantizeTask &task, int64_t row,
                                                int64_t group) {
  return quantize_group(task, row, group);
}

template <typename Simd>
inline constexpr KernelSet kKernelSet{
    Simd::kName,   &panel_kernel<Simd>,           &widen<Simd>,
    &narrow<Simd>, &inlined_quantize_group<Simd>, &bag_kernel<Simd>};

}  // namespace qk::cpu
