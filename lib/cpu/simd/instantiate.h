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
#include "lib/cpu/simd/int8_kernel.h"
#include "lib/cpu/simd/integer_decoder.h"
#include "lib/cpu/simd/segment_kernels.h"
#include "lib/cpu/simd/table_decoder.h"
#include "lib/cpu/simd/transposed_kernels.h"

namespace qk::cpu {

template <typename Simd, typename Format>
using DecoderOf =
    std::conditional_t<Format::kTraits.has_zero_point, IntegerDecoder<Simd, Format::kTraits.bits>,
                       std::conditional_t<Format::kTraits.is_scalar(), TableDecoder<Simd, Format>,
                                          CodebookDecoder<Simd, Format>>>;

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
FormatKernels make_format_kernels() {
  using Decoder = DecoderOf<Simd, Format>;
  const SegmentKernels segments{
      &decode_segment<Simd, Decoder>,
      &multiply_segment<Simd, Decoder>,
      {&multiply_lanes<Simd, Decoder, 1>, &multiply_lanes<Simd, Decoder, 2>}};
  if constexpr (requires { Simd::narrower_kernels(); }) {
    FormatKernels kernels = Simd::narrower_kernels().of_format(id_of<Format>());
    kernels.segments = segments;
    return kernels;
  } else {
    return {segments, kQuantizer<Simd, Format>, &write_codes<Format>, &read_codes<Format>,
            &read_weights<Format>};
  }
}

template <typename Simd>
constexpr KernelSet make_kernel_set(const char *name, SliceKernel int8 = nullptr,
                                    decltype(KernelSet::round_x) round_x = nullptr) {
  return {name,
          &format_kernels<Simd>,
          &widen<Simd>,
          &narrow<Simd>,
          &bag_kernel<Simd>,
          Simd::kLanes == kStripRows ? 4 : 8,
          &direct_kernel<Simd>,
          &blocked_kernel<Simd>,
          &transposed_direct_kernel<Simd>,
          &transposed_blocked_kernel<Simd>,
          int8,
          round_x};
}

}  // namespace qk::cpu
