// The GPU's packing and decoding code, run on the host.

#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/formats/byte_decoder.cuh"
#include "kernels/formats/integer.cuh"
#include "kernels/formats/small_float.cuh"
#include "kernels/formats/table.cuh"
#include "kernels/formats/two_level.cuh"
#include "lib/core/formats/e8p.h"
#include "lib/core/formats/integer.h"
#include "tests/support/random.h"

namespace qk::cuda {
namespace {

// Of a tile, by rows.
struct Codes {
  uint32_t values[kStripRows * kTileColumns];

  QK_HOST_DEVICE uint32_t operator()(int row, int column) const {
    return values[row * kTileColumns + column];
  }
};

template <typename Format>
std::vector<uint4> pack_tile(const Codes &codes) {
  std::vector<uint4> tile(tile_bytes(Format::kTraits.bits) / sizeof(uint4));
  for (int lane = 0; lane < kWarpSize; ++lane) {
    Storage<Format>::pack_lane(tile.data(), lane, codes);
  }
  return tile;
}

template <typename Half>
float half_of(Pair pair, int index) {
  const auto bits = static_cast<uint16_t>(pair >> 16 * index);
  return load_float(&bits, kTypeOf<Half>, 0);
}

// How many values of a tile's fragments are not code - zero at the place that mma.m16n8k16 defines.
template <typename Format, typename Half>
int count_wrong(const Codes &codes, const std::vector<uint4> &tile, int even_zero, int odd_zero) {
  Decoder<Format, Half> decoder;
  decoder.set_zeros(even_zero | odd_zero << 8);
  // ScaledDecoder lifts a zero point by adding it to the lifted 0.
  Decoder<Format, Half> at_0;
  at_0.set_zeros(0);
  int wrong = 0;
  for (int odd = 0; odd < 2; ++odd) {
    const float step =
        half_of<Half>(decoder.lifted_zeros[odd], odd) - half_of<Half>(at_0.lifted_zeros[odd], odd);
    wrong +=
        step * Decoder<Format, Half>::kUnit == static_cast<float>(odd == 0 ? even_zero : odd_zero)
            ? 0
            : 1;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    LaneCodes<Format::kTraits.bits> lane_codes{};
    lane_codes.load(reinterpret_cast<const uint8_t *>(tile.data()) +
                    lane_at(Format::kTraits.bits, lane));
    for (int step = 0; step < kTileSteps; ++step) {
      const Fragment fragment = decoder.decode(lane_codes, step, 0);
      for (int element = 0; element < 8; ++element) {
        const bool odd = element % 4 >= 2;
        const int row = 2 * (lane / 4) + (odd ? 1 : 0);
        const int column = 16 * step + 2 * (lane % 4) + element % 2 + (element >= 4 ? 8 : 0);
        const float value = half_of<Half>(fragment.pairs[element / 2], element % 2);
        const int expected = static_cast<int>(codes(row, column)) - (odd ? odd_zero : even_zero);
        wrong += value * Decoder<Format, Half>::kUnit == static_cast<float>(expected) ? 0 : 1;
      }
    }
  }
  return wrong;
}

TEMPLATE_TEST_CASE("fragments hold the exact code less its zero point", "[kernels]", Int2, Int3,
                   Int4, Int5, Int6, Int8) {
  constexpr int kTop = (1 << TestType::kTraits.bits) - 1;
  test::Random random(1);
  for (int zero = 0; zero <= kTop; ++zero) {
    // Each half of the tile holds every code, in a random order.
    Codes codes{};
    for (int i = 0; i < std::ssize(codes.values); ++i) {
      codes.values[i] = i & kTop;
      std::swap(codes.values[i], codes.values[random.integer(i & ~kTop, i)]);
    }
    const std::vector<uint4> tile = pack_tile<TestType>(codes);
    CAPTURE(zero);
    REQUIRE(count_wrong<TestType, __half>(codes, tile, zero, kTop - zero) == 0);
    REQUIRE(count_wrong<TestType, __nv_bfloat16>(codes, tile, zero, kTop - zero) == 0);
  }
}

// What the first `passes` of a format's decoder add up to, for each code. Every place of a tile
// must give the same.
template <typename Format, typename Half, typename Products = Format>
std::vector<double> decoded_values(int passes) {
  constexpr int kCodes = 1 << Format::kTraits.bits;
  test::Random random(3);
  Codes codes{};
  for (int i = 0; i < std::ssize(codes.values); ++i) {
    codes.values[i] = i % kCodes;
    std::swap(codes.values[i], codes.values[random.integer(0, i)]);
  }
  const std::vector<uint4> tile = pack_tile<Format>(codes);
  TileLayout layout;
  layout.value_table = Format::kTraits.value_table;
  Decoder<Products, Half> decoder;
  const double unit = set_up(decoder, layout);
  std::vector<double> values(kCodes, NAN);
  int differing = 0;
  for (int i = 0; i < std::ssize(codes.values); ++i) {
    const auto [row, column] = std::div(i, kTileColumns);
    const LaneWords<Format::kTraits.bits> words(tile.data(), row / 2 * 4 + column % 8 / 2);
    double sum = 0;
    for (int pass = 0; pass < passes; ++pass) {
      const Fragment fragment = decoder.decode(words, column / 16, pass);
      sum += half_of<Half>(fragment.pairs[column % 16 / 8 * 2 + row % 2], column % 2);
    }
    double &value = values[codes.values[i]];
    differing += std::isnan(value) || value == sum * unit ? 0 : 1;
    value = sum * unit;
  }
  CHECK(differing == 0);
  return values;
}

template <typename Format>
void check_values(const std::vector<double> &values, double tolerance) {
  for (int code = 0; code < std::ssize(values); ++code) {
    CAPTURE(code);
    REQUIRE(std::abs(values[code] - Format::value(code)) <=
            tolerance * std::abs(Format::value(code)));
  }
}

TEMPLATE_TEST_CASE("fragments hold the exact values of float codes", "[kernels]", E4M3, E2M1) {
  check_values<TestType>(decoded_values<TestType, __half>(1), 0);
  check_values<TestType>(decoded_values<TestType, __nv_bfloat16>(1), 0);
}

TEMPLATE_TEST_CASE("8-bit fragments hold exact values, in the order of byte x", "[kernels]", Int4,
                   Int8) {
  constexpr FormatTraits kTraits = TestType::kTraits;
  test::Random random(5);
  Codes codes{};
  for (uint32_t &code : codes.values) {
    code = random.bits() >> (64 - kTraits.bits);
  }
  const std::vector<uint4> tile = pack_tile<TestType>(codes);
  int wrong = 0;
  for (int i = 0; i < std::ssize(codes.values); ++i) {
    const auto [row, place] = std::div(i, kTileColumns);
    const int column = place / 16 * 16 + place % 16 / 2 + place % 2 * 8;
    ByteDecoder<TestType> decoder;
    const int zero =
        kTraits.bits == 4 ? static_cast<int>(random.integer(0, 15)) : kTraits.default_zero();
    decoder.set_zeros(zero << 8 * (row % 2));
    // As mma.m16n8k32 defines its operand A.
    const LaneWords<kTraits.bits> words(tile.data(), row / 2 * 4 + place % 16 / 4);
    const Fragment fragment = decoder.decode(words, place / 32);
    const auto byte =
        static_cast<uint8_t>(fragment.pairs[place % 32 / 16 * 2 + row % 2] >> place % 4 * 8);
    const float value = kTraits.byte_x.precision == XPrecision::kInt8
                            ? static_cast<float>(static_cast<int8_t>(byte))
                            : E4M3::value(byte);
    const float expected = TestType::value(codes(row, column)) - static_cast<float>(zero);
    wrong += value * ByteDecoder<TestType>::kUnit == expected ? 0 : 1;
  }
  CHECK(wrong == 0);
}

// As PTX defines an operand of wgmma with rows of 64 bytes, in which bits 7 and 8 of an address
// flip bits 4 and 5.
TEST_CASE("a tile of FP8 is four swizzled matrices, in the order of its byte x", "[kernels]") {
  test::Random random(6);
  Codes codes{};
  for (uint32_t &code : codes.values) {
    code = random.bits() >> 56;
  }
  const std::vector<uint4> tile = pack_tile<E4M3>(codes);
  int wrong = 0;
  for (int i = 0; i < std::ssize(codes.values); ++i) {
    const auto [row, place] = std::div(i, kTileColumns);
    const int at = row % 2 * 1024 + place / 64 * 512 + row / 2 * 64 + place % 64;
    const int step = place / 64 * 4 + place % 16 / 4;
    const int column = 16 * step + place % 64 / 16 * 2 + place % 4 / 2 + place % 2 * 8;
    const uint8_t code = reinterpret_cast<const uint8_t *>(tile.data())[at ^ (at >> 3 & 0x30)];
    wrong += code == codes(row, column) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("fragments hold the exact values of IQ4", "[kernels]") {
  check_values<IQ4>(decoded_values<IQ4, __half, NF4>(1), 0);
  check_values<IQ4>(decoded_values<IQ4, __nv_bfloat16, NF4>(1), 0);
  check_values<IQ4>(decoded_values<IQ4, __nv_bfloat16, NF4>(3), 0);
}

// The bounds on a product allow each of its four roundings 1.024 times the type's own.
TEMPLATE_TEST_CASE("fragments hold a table's values, and three passes all of them", "[kernels]",
                   NF4, FP4) {
  check_values<TestType>(decoded_values<TestType, __half, NF4>(1), 1.05 * 0x1p-11);
  check_values<TestType>(decoded_values<TestType, __nv_bfloat16, NF4>(1), 1.05 * 0x1p-8);
  check_values<TestType>(decoded_values<TestType, __nv_bfloat16, NF4>(3), 0x1p-23);
}

// The error of a product with a constant x, relative to its norm, that comes from the table alone.
template <typename Distribution>
double drift(const std::vector<double> &values, Distribution next, int group_size, int k) {
  std::mt19937 engine(4);
  std::vector<float> group(group_size);
  double errors = 0;
  double squares = 0;
  constexpr int kWeights = 1 << 19;
  for (int first = 0; first < kWeights; first += group_size) {
    float largest = 0;
    for (float &weight : group) {
      weight = next(engine);
      largest = std::max(largest, std::abs(weight));
    }
    for (const float weight : group) {
      const uint32_t code = NF4::nearest(weight / largest);
      errors += values[code] - NF4::value(code);
      squares += values[code] * values[code];
    }
  }
  return std::abs(errors) * std::sqrt(k / squares / kWeights);
}

TEST_CASE("the errors of NF4's 16-bit values cancel", "[kernels]") {
  constexpr int kK = 28672;
  for (const auto &[values, bound] : {std::pair(decoded_values<NF4, __half>(1), 1e-3),
                                      {decoded_values<NF4, __nv_bfloat16>(1), 5e-3}}) {
    CHECK(drift(values, std::uniform_real_distribution<float>(-1, 1), 64, kK) < 0.6 * bound);
    CHECK(drift(values, std::normal_distribution<float>(), 64, kK) < 0.6 * bound);
    CHECK(drift(values, std::normal_distribution<float>(), 512, kK) < 0.6 * bound);
    CHECK(drift(values, std::student_t_distribution<float>(3), 64, kK) < 0.6 * bound);
  }
}

TEMPLATE_TEST_CASE("a tile gives back the codes that went in", "[kernels]", Int2, Int3, Int4, Int5,
                   Int6, Int8, E8P, E8PResidual3, E8PResidual4) {
  constexpr int kCodeColumns = TestType::kTraits.code_columns;
  test::Random random(2);
  Codes codes{};
  for (int i = 0; i < std::ssize(codes.values); ++i) {
    codes.values[i] = i % kCodeColumns == 0
                          ? random.bits() >> (64 - kCodeColumns * TestType::kTraits.bits)
                          : codes.values[i - 1];
  }
  const std::vector<uint4> tile = pack_tile<TestType>(codes);
  int wrong = 0;
  for (int row = 0; row < kStripRows; ++row) {
    for (int column = 0; column < kTileColumns; ++column) {
      const typename Storage<TestType>::Run run(tile.data(), row / 2 * 2, column / kRun);
      wrong += run.code(row % 2, column % kRun) == codes(row, column) ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("a lane reads the two-level scales that the layout places", "[kernels]", Int2,
                   Int3, Int4, Int6, IQ4) {
  constexpr TwoLevel kKind = TestType::kTraits.two_level;
  const TileLayout layout(
      {.n = kStripRows,
       .k = 2 * kSuperColumns,
       .stored_k = 2 * kSuperColumns,
       .id = id_of<TestType>(),
       .scales = {.span_columns = kKind.span_columns,
                  .type = DType::kInt8,
                  .offset_type = kKind.has_offsets ? DType::kInt8 : DType::kNone,
                  .has_super_scales = true}});
  std::vector<uint4> memory(layout.payload_bytes() / sizeof(uint4));
  auto *payload = reinterpret_cast<uint8_t *>(memory.data());
  test::Random random(3);
  for (int64_t i = 0; i < layout.payload_bytes(); ++i) {
    payload[i] = static_cast<uint8_t>(random.bits());
  }
  for (int i = 0; i < layout.tiles * kStripRows; ++i) {
    const int tile = i / kStripRows;
    const int row = i % kStripRows;
    for (const Plane plane : {kScales, kOffsets}) {
      if (plane == kOffsets && !kKind.has_offsets) {
        continue;
      }
      const Plane supers = plane == kScales ? kSuperScales : kSuperOffsets;
      const int64_t super_bit = layout.entry_bit(supers, row, tile / 2);
      payload[super_bit / 8 + 1] &= 0xfb;  // finite
      if (!layout.pairs_tiles) {
        std::memcpy(payload + super_bit / 8 + layout.slab_bytes, payload + super_bit / 8, 2);
      }
      const TwoLevelScales<TestType> lane(payload + layout.record_at(0, tile), tile, row / 2);
      for (int span = 0; span < layout.spans; ++span) {
        float2 pair = lane.scales(span);
        if constexpr (kKind.has_offsets) {
          pair = plane == kOffsets ? lane.offsets(span) : pair;
        }
        CAPTURE(tile, row, plane, span);
        REQUIRE(
            (row % 2 == 0 ? pair.x : pair.y) ==
            layout.load(plane, payload, layout.entry_bit(plane, row, tile * layout.spans + span)) *
                layout.load(supers, payload, super_bit));
      }
    }
  }
}

}  // namespace
}  // namespace qk::cuda
