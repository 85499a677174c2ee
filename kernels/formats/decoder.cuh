// A *decoder* turns a lane's words of a tile into the fragment of one step, and leaves the scales
// to the kernel. Each format specializes this, with
//
//   kUnit                          what its fragments' values are to be multiplied by
//   choose_table(index)            in place of that, if it has a value_table; returns its unit
//   decode(words, step, pass)      for the steps of a tile, in order
//   set_zeros(zeros)               if the format has zero points
//   kUsualSpanSteps                if not, and it has every tile size: spans with their own code
//   load_tables(layout, ...)       if it has table_bytes; the CTA then meets at a barrier
//   place(words, step), kLift      if decode() ends by multiplying the first by the second
//
// Pass 0 gives the values. With a residual, pass 1 gives that. For a format that is not exact in 16
// bits, passes 1 and 2 give what the ones before have left, so that three bfloat16 add up to it.
#pragma once

#include "kernels/formats/storage.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

// Which columns a decoder's fragments hold, within each two steps.
enum class ColumnOrder {
  kNatural,
  // A lane keeps its own run, which saves trading values. It suits a kernel in which each lane
  // reads the same run of x for its B operands. Scalar formats ignore it.
  kRuns,
};

template <typename Format, typename Half, ColumnOrder kOrder = ColumnOrder::kNatural>
class Decoder;

// Decoders make their values 2^this times smaller. bfloat16 x can lie near the top of float32,
// where its products with whole codes would overflow before they met their scale.
template <typename Half>
inline constexpr int kHeadroom = kIsFloat16<Half> ? 0 : 16;

// Two ones, as small as that.
template <typename Half>
inline constexpr Pair kHeadroomOnes =
    both(kIsFloat16<Half> ? 15 << 10 : (127 - kHeadroom<Half>) << 7);

// Whether a scale can take a decoder's own factor along, which saves a multiplication. float16 has
// not the range.
template <typename Format, typename Half>
concept LiftsWithScale = !kIsFloat16<Half> && requires { Decoder<Format, Half>::kLift; };

// Before a decoder's first step. Returns what its values are to be multiplied by.
template <typename Format, typename Half, ColumnOrder kOrder>
QK_HOST_DEVICE float set_up(Decoder<Format, Half, kOrder> &decoder, const TileLayout &layout) {
  if constexpr (Format::kTraits.value_table >= 0) {
    return decoder.choose_table(layout.value_table);
  } else {
    return Decoder<Format, Half, kOrder>::kUnit;
  }
}

}  // namespace qk::cuda
