// Makes a Segment of the planes, whatever their types and levels.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "lib/cpu/simd/column.h"
#include "lib/cpu/slice_product.h"

namespace qk::cpu {

// A register of a plane's entries. Packing has refused NaNs.
template <typename Simd, DType kType>
typename Simd::Floats load_entries(const uint8_t *source) {
  using Floats = typename Simd::Floats;
  using Words = typename Simd::Words;
  if constexpr (kType == DType::kFloat32) {
    return load_vector<Floats>(source);
  } else if constexpr (kType == DType::kFloat16) {
    return Simd::load_float16(reinterpret_cast<const uint16_t *>(source));
  } else if constexpr (kType == DType::kBFloat16) {
    return Simd::load_bfloat16(reinterpret_cast<const uint16_t *>(source));
  } else if constexpr (kType == DType::kUInt8) {
    return Simd::load_bytes(source);
  } else if constexpr (kType == DType::kFloat8E8M0) {
    const Words bytes = reinterpret_cast<Words>(Simd::load_signed_bytes(source)) & 255;
    return reinterpret_cast<Floats>(bytes == 0 ? Words{} + (1 << 22) : bytes << 23);
  } else {
    // E4M3, read as a normal number. One with an exponent of 0 is less: twice that, less 2^-6.
    const auto bytes = reinterpret_cast<Words>(Simd::load_signed_bytes(source));
    const auto normal = reinterpret_cast<Floats>(((bytes & 127) << 20) + ((127 - 7) << 23));
    const Floats subnormal = normal + normal - 0x1p-6F;
    const Floats magnitude = subnormal < normal ? subnormal : normal;
    return reinterpret_cast<Floats>(reinterpret_cast<Words>(magnitude) | (bytes & 1U << 31));
  }
}

template <typename Simd>
class SegmentReader {
 public:
  using Values = Column<Simd>;

  explicit SegmentReader(const Strips &strips) : strips_(strips), scales_(strips.format.scales) {
    segment_.run_columns = run_columns(strips.format);
    segment_.default_zero = static_cast<float>(strips.default_zero);
    segment_.residual_scale = strips.format.residual_scale();
  }

  // It is good until the next call. `next` is where a segment that is soon needed begins.
  Segment &read(Position first, int64_t columns, Position next) {
    first_ = first;
    next_ = next;
    segment_.columns = static_cast<int>(columns);
    segment_.runs =
        ((segment_.columns - 1) >> std::countr_zero(unsigned(segment_.run_columns))) + 1;
    segment_.words = strips_.step(first.row, first.column);
    segment_.next_words = strips_.step(next.row, next.column);
    segment_.has_zeros = scales_.has_zeros;
    segment_.has_offsets = scales_.has_offsets();
    read_scaling(kScales, kSuperScales, scales_.type, segment_.scales);
    if (segment_.has_offsets) {
      read_scaling(kOffsets, kSuperOffsets, scales_.offset_type, segment_.offsets);
    }
    if (segment_.has_zeros) {
      read_plane<DType::kUInt8>(kZeros, segment_.zeros);
    }
    return segment_;
  }

 private:
  // Where a plane's entries for the segment begin. It prefetches as many for the next segment.
  template <DType kType>
  [[nodiscard]] const uint8_t *entries_of(Plane plane, int count) const {
    constexpr int64_t kBytes = size_of(kType);
    const auto address = [&](Position at) {
      return strips_.planes[plane] + strips_.index(plane, at.row, at.column) * kBytes;
    };
    const uint8_t *next = address(next_);
    for (int64_t byte = 0; byte < count * kStripRows * kBytes; byte += kCacheLine) {
      prefetch(next + byte);
    }
    return address(first_);
  }

  template <DType kType>
  static Values load(const uint8_t *entries, int64_t entry) {
    return Values::of([=](int i) {
      return load_entries<Simd, kType>(entries +
                                       (entry * kStripRows + i * Simd::kLanes) * size_of(kType));
    });
  }

  // Scales or offsets, times any level above them.
  void read_scaling(Plane plane, Plane super_plane, DType type, Segment::Entries &to) {
    if (scales_.has_super_scales) {
      strips_.has_nibbles ? read_two_levels<true>(plane, super_plane, to)
                          : read_two_levels<false>(plane, super_plane, to);
      return;
    }
    [&]<DType... kTypes>() {
      ((type == kTypes ? read_plane<kTypes>(plane, to) : void()), ...);
    }.template operator()<DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat8E4M3,
                          DType::kFloat8E8M0>();
    if (scales_.has_row_factors) {
      const Values factors = load<DType::kFloat32>(entries_of<DType::kFloat32>(kRowFactors, 1), 0);
      for (int i = 0, end = segment_.runs * kStripRows; i < end; i += kStripRows) {
        (Values::load(&to[i]) * factors).store(&to[i]);
      }
    }
  }

  template <DType kType>
  [[gnu::flatten, gnu::noinline]] void read_plane(Plane plane, Segment::Entries &to) {
    const int runs = segment_.runs;
    const int64_t step = scales_.span_columns == 0 ? 0 : 1;
    const uint8_t *entries = entries_of<kType>(plane, step == 0 ? 1 : runs);
    for (int64_t run = 0; run < runs; ++run) {
      load<kType>(entries, run * step).store(&to[run * kStripRows]);
    }
  }

  // The segment may begin anywhere under its first super-scale.
  template <bool kNibbles>
  [[gnu::flatten, gnu::noinline]] void read_two_levels(Plane plane, Plane super_plane,
                                                       Segment::Entries &to) {
    const int runs = segment_.runs;
    const int shift = strips_.shifts[plane];
    const uint8_t *bytes = entries_of<DType::kInt8>(plane, runs);
    const uint8_t *supers =
        entries_of<DType::kFloat16>(super_plane, ceil_div(segment_.columns, kSuperColumns));
    float *next = to.data();
    int end = -static_cast<int>(first_.column % kSuperColumns >> shift);
    for (int run = 0, index = 0; run < runs; ++index) {
      const Values super = load<DType::kFloat16>(supers, index);
      end = std::min(end + (kSuperColumns >> shift), runs);
#pragma GCC unroll 8
      for (; run < end; ++run, bytes += kStripRows, next += kStripRows) {
        const Values small = Values::of([&](int i) {
          const auto lanes = Simd::load_signed_bytes(bytes + i * Simd::kLanes);
          return __builtin_convertvector(kNibbles ? lanes >> 4 * plane & 15 : lanes,
                                         typename Simd::Floats);
        });
        (small * super).store(next);
      }
    }
  }

  Segment segment_;
  const Strips &strips_;
  ScaleFormat scales_;
  Position first_{};
  Position next_{};
};

// Calls visit(segment, output, input) for a slice that is not transposed, a strip after another.
// Those two count from the slice's first.
template <typename Simd, typename Visit>
void for_each_segment(const SliceProduct &product, const Visit &visit) {
  const auto [outputs, inputs] = std::pair(product.outputs, product.inputs);
  SegmentReader<Simd> reader(*product.weights);
  const int64_t columns = segment_columns(product.weights->format, inputs.size);
  for (int64_t row = outputs.first; row < outputs.end(); row += kStripRows) {
    const Position next_strip = row + kStripRows < outputs.end()
                                    ? Position{row + kStripRows, inputs.first}
                                    : Position{outputs.first, product.next_input};
    for (int64_t column = inputs.first; column < inputs.end(); column += columns) {
      const int64_t end = std::min(column + columns, inputs.end());
      const Position next = end < inputs.end() ? Position{row, end} : next_strip;
      visit(reader.read({row, column}, end - column, next), row - outputs.first,
            column - inputs.first);
    }
  }
}

}  // namespace qk::cpu
