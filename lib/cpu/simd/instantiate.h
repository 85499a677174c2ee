// Builds the KernelSet of an instruction set. A new codec needs a decoder in kernel_for().
#pragma once

#include <cstdint>
#include <type_traits>

#include "lib/cpu/codec_switch.h"
#include "lib/cpu/embedding/bag_kernel.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/blocked_kernel.h"
#include "lib/cpu/simd/codebook_decoder.h"
#include "lib/cpu/simd/convert.h"
#include "lib/cpu/simd/direct_kernel.h"
#include "lib/cpu/simd/integer_decoder.h"
#include "lib/cpu/simd/transposed_kernels.h"

namespace qk::cpu {

template <typename Simd, Codec kCodec>
StripKernel kernel_for(const WeightFormat &format, Method method, bool transposed) {
  using Decoder = std::conditional_t<is_codebook(kCodec), CodebookDecoder<Simd, kCodec>,
                                     IntegerDecoder<Simd, bits_of(kCodec)>>;
  if (method == Method::kBlocked) {
    return transposed ? &transposed_blocked_kernel<Simd, Decoder> : &blocked_kernel<Simd, Decoder>;
  }
  if (transposed) {
    return &transposed_direct_kernel<Simd, Decoder>;
  }
  constexpr bool kMayHaveOffsets = !is_codebook(kCodec);
  return format.has_offsets() ? &direct_kernel<Simd, Decoder, kMayHaveOffsets>
                              : &direct_kernel<Simd, Decoder, false>;
}

template <typename Simd>
StripKernel strip_kernel(const WeightFormat &format, Method method, bool transposed) {
  return with_codec(format.codec, [&]<Codec kCodec>() {
    return kernel_for<Simd, kCodec>(format, method, transposed);
  });
}

// The shared quantizer, inlined whole so that it is compiled for this instruction set.
template <typename Simd>
[[gnu::flatten]] int64_t inlined_quantize_group(const QuantizeTask &task, int64_t row,
                                                int64_t group) {
  return quantize_group(task, row, group);
}

template <typename Simd>
inline constexpr KernelSet kKernelSet{
    Simd::kName,   &strip_kernel<Simd>,           &widen<Simd>,
    &narrow<Simd>, &inlined_quantize_group<Simd>, &bag_kernel<Simd>};

}  // namespace qk::cpu
