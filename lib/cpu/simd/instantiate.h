// Builds the kernels of an instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lib/cpu/embedding/bag_kernel.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/blocked_kernel.h"
#include "lib/cpu/simd/codebook_decoder.h"
#include "lib/cpu/simd/convert.h"
#include "lib/cpu/simd/direct_kernel.h"
#include "lib/cpu/simd/integer_decoder.h"
#include "lib/cpu/simd/table_decoder.h"
#include "lib/cpu/simd/transposed_kernels.h"

namespace qk::cpu {

template <typename Simd, typename Format>
StripKernel strip_kernel(const WeightFormat &format, Method method, bool transposed) {
  constexpr FormatTraits kTraits = Format::kTraits;
  using Decoder =
      std::conditional_t<kTraits.has_zero_point, IntegerDecoder<Simd, Format>,
                         std::conditional_t<kTraits.is_scalar(), TableDecoder<Simd, Format>,
                                            CodebookDecoder<Simd, Format>>>;
  if (method == Method::kBlocked) {
    return transposed ? &transposed_blocked_kernel<Simd, Decoder> : &blocked_kernel<Simd, Decoder>;
  }
  if (transposed) {
    return &transposed_direct_kernel<Simd, Decoder>;
  }
  return format.scales.has_offsets() ? &direct_kernel<Simd, Decoder, kTraits.has_zero_point>
                                     : &direct_kernel<Simd, Decoder, false>;
}

// The shared quantizer, inlined whole so that it is compiled for this instruction set.
template <typename Simd, typename Format>
[[gnu::flatten]] int64_t inlined_quantize_group(const QuantizeTask &task, int64_t row,
                                                int64_t group) {
  return quantize_group<Format>(task, row, group);
}

template <typename Simd, typename Format>
inline constexpr decltype(FormatKernels::quantize_group) kQuantizer = nullptr;

template <typename Simd, typename Format>
  requires(Format::kTraits.is_scalar())
inline constexpr auto kQuantizer<Simd, Format> = &inlined_quantize_group<Simd, Format>;

template <typename Simd, typename Format>
inline constexpr FormatKernels kFormatKernels{&strip_kernel<Simd, Format>, kQuantizer<Simd, Format>,
                                              &write_codes<Format>, &read_codes<Format>,
                                              &read_weights<Format>};

template <typename Simd>
inline constexpr KernelSet kKernelSet{Simd::kName, &format_kernels<Simd>, &widen<Simd>,
                                      &narrow<Simd>, &bag_kernel<Simd>};

}  // namespace qk::cpu
