// Builds the KernelSet of an instruction set. A new codec is a line in panel_kernel().
#pragma once

#include <cstdint>

#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/convert.h"
#include "lib/cpu/simd/integer_codec.h"
#include "lib/cpu/simd/panel_kernels.h"

namespace qk::cpu {

template <typename Simd, typename Codec>
PanelKernel codec_kernel(const WeightFormat &format, Method method) {
  using Kernels = PanelKernels<Simd, Codec>;
  if (method == Method::kBlocked) {
    return &Kernels::blocked;
  }
  return format.has_offsets() ? &Kernels::template direct<true> : &Kernels::template direct<false>;
}

template <typename Simd>
PanelKernel panel_kernel(const WeightFormat &format, Method method) {
  switch (format.codec) {
    case Codec::kInt4:
      return codec_kernel<Simd, IntegerCodec<Simd, 4>>(format, method);
    case Codec::kInt8:
      return codec_kernel<Simd, IntegerCodec<Simd, 8>>(format, method);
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
inline constexpr KernelSet kKernelSet{Simd::kName, &panel_kernel<Simd>, &widen<Simd>, &narrow<Simd>,
                                      &inlined_quantize_group<Simd>};

}  // namespace qk::cpu
