// Bags of one position, which need no pooling. A thread turns one word of a row into its columns of
// y, which is several times larger than the rows, so stores are the cost.

#include "kernels/embedding/faults.cuh"
#include "kernels/embedding/words.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::embedding {
namespace {

template <int kBits, bool kWholeWords>
__device__ __forceinline__ void look_up(const Args &args, const Feature &feature, int64_t y_row) {
  constexpr int kColumns = 32 / kBits;
  const Bags &bags = args.bags;
  const RowFormat format = with_known_bits<kBits>(feature.table.format);
  const int64_t position = feature.number * bags.y.rows + y_row;
  const int32_t row = select_row(feature.table, bags.index(position), position,
                                 ReportFault{args.fault, feature.number});
  for (auto word = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); word < words_of(format);
       word += static_cast<int>(gridDim.y * blockDim.x)) {
    float values[kColumns] = {};
    if (row != kNoRow) {
      const uint8_t *bytes = feature.table.row(row);
      const uint32_t codes = load_word<kWholeWords>(bytes + format.codes_at() + word * kWordBytes,
                                                    format.code_bytes() - word * kWordBytes);
      const auto [scale, bias] =
          load_affine<kBits, kWholeWords>(bytes, format, bags.weight(position));
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        values[column] = fmaf(scale, code_of<kBits>(codes, column), bias);
      }
      bags.finish(values, kColumns, 1);
    }
    store_columns(bags.y, feature, y_row, word * kColumns, values);
  }
}

template <bool kWholeWords>
__global__ void __launch_bounds__(kLookupThreads) lookup(const __grid_constant__ Args args) {
  const Feature &feature = args.features[blockIdx.z];
  const int64_t y_row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  allow_next_kernel();
  wait_for_previous_kernel();
  if (y_row < args.bags.y.rows) {
    with_bits(feature.table.format.bits,
              [&]<int kBits>() { look_up<kBits, kWholeWords>(args, feature, y_row); });
  }
}

}  // namespace

Kernel<Args> lookup_kernel(bool whole_words) { return whole_words ? lookup<true> : lookup<false>; }

}  // namespace qk::cuda::embedding
