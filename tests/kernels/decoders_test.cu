// The GPU's packing and decoding code, run on the host.

#include <catch2/catch_template_test_macros.hpp>
#include <vector>

#include "kernels/formats/integer.cuh"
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

// How many values of a tile's fragments are not code - zero at the place that mma.m16n8k16 defines.
template <typename Format, typename Half>
int count_wrong(const Codes &codes, const std::vector<uint4> &tile, int even_zero, int odd_zero) {
  Decoder<Format, Half> decoder;
  decoder.set_zeros(even_zero | odd_zero << 8);
  int wrong = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    LaneCodes<Format::kTraits.bits> lane_codes{};
    lane_codes.load(reinterpret_cast<const uint8_t *>(tile.data()) +
                    lane * lane_stride(Format::kTraits.bits));
    for (int step = 0; step < kTileSteps; ++step) {
      const Fragment fragment = decoder.decode(lane_codes, step, 0);
      for (int element = 0; element < 8; ++element) {
        const bool odd = element % 4 >= 2;
        const int row = 2 * (lane / 4) + (odd ? 1 : 0);
        const int column = 16 * step + 2 * (lane % 4) + element % 2 + (element >= 4 ? 8 : 0);
        const auto bits = static_cast<uint16_t>(fragment.pairs[element / 2] >> 16 * (element % 2));
        const int expected = static_cast<int>(codes(row, column)) - (odd ? odd_zero : even_zero);
        wrong += load_float(&bits, kTypeOf<Half>, 0) * Decoder<Format, Half>::kUnit ==
                         static_cast<float>(expected)
                     ? 0
                     : 1;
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
                   Int3, Int4, Int6) {
  constexpr TwoLevel kKind = TestType::kTraits.two_level;
  const TileLayout layout(
      {.n = kStripRows,
       .k = kSuperColumns,
       .stored_k = kSuperColumns,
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
  for (int row = 0; row < kStripRows; ++row) {
    for (const Plane plane : {kScales, kOffsets}) {
      if (plane == kOffsets && !kKind.has_offsets) {
        continue;
      }
      const Plane supers = plane == kScales ? kSuperScales : kSuperOffsets;
      payload[layout.entry_bit(supers, row, 0) / 8 + 1] &= 0xfb;  // finite
      const TwoLevelScales<TestType> lane(payload + layout.record_at(0, 0), row / 2);
      for (int span = 0; span < layout.spans; ++span) {
        float2 pair = lane.scales(span);
        if constexpr (kKind.has_offsets) {
          pair = plane == kOffsets ? lane.offsets(span) : pair;
        }
        CAPTURE(row, plane, span);
        REQUIRE((row % 2 == 0 ? pair.x : pair.y) ==
                layout.load(plane, payload, layout.entry_bit(plane, row, span)) *
                    layout.load(supers, payload, layout.entry_bit(supers, row, 0)));
      }
    }
  }
}

}  // namespace
}  // namespace qk::cuda
