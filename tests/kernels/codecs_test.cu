// The GPU's packing and decoding code, run on the host.

#include <catch2/catch_template_test_macros.hpp>
#include <numeric>
#include <vector>

#include "kernels/codecs.cuh"
#include "kernels/tile_access.h"
#include "tests/support/random.h"

namespace qk::cuda {
namespace {

// One tile, packed from row-major codes.
std::vector<uint4> pack_tile(Codec codec, const std::vector<uint8_t> &codes) {
  const TileLayout layout(
      WeightFormat{.n = kStripRows, .k = kTileColumns, .stored_k = kTileColumns, .codec = codec});
  std::vector<int64_t> row_bit(kStripRows);
  std::vector<int64_t> column_bit(kTileColumns);
  for (int i = 0; i < kTileColumns; ++i) {
    column_bit[i] = 8 * i;
    row_bit[i % kStripRows] = 8 * kTileColumns * (i % kStripRows);
  }
  const CodeSource source{.data = codes.data(),
                          .rows = kStripRows,
                          .row_bit = row_bit.data(),
                          .column_bit = column_bit.data()};
  std::vector<uint4> tile(tile_bytes(layout.bits) / sizeof(uint4));
  struct Ignore {
    QK_HOST_DEVICE void operator()(int64_t /*row*/, int64_t /*column*/) const {}
  };
  for (int word = 0; word < tile_bytes(layout.bits) / 4; ++word) {
    pack_word(layout, kTileColumns, source, word, reinterpret_cast<uint8_t *>(tile.data()),
              Ignore{});
  }
  return tile;
}

// How many values of a tile's fragments are not code - zero at the place that mma.m16n8k16 defines.
template <typename Codec, typename Half>
int count_wrong(const std::vector<uint8_t> &codes, const std::vector<uint4> &tile, int upper_zero,
                int lower_zero) {
  const Decoder<Codec, Half> decoder(upper_zero | lower_zero << 8);
  int wrong = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    LaneCodes<Codec> lane_codes{};
    lane_codes.load(reinterpret_cast<const uint8_t *>(tile.data()) + lane * kLaneBytes);
    for (int step = 0; step < kTileSteps; ++step) {
      const Fragment fragment = decoder.decode(lane_codes, step);
      for (int element = 0; element < 8; ++element) {
        const bool lower = element % 4 >= 2;
        const int row = 2 * (lane / 4) + (lower ? 1 : 0);
        const int column = 16 * step + 2 * (lane % 4) + element % 2 + (element >= 4 ? 8 : 0);
        const auto bits = static_cast<uint16_t>(fragment.pairs[element / 2] >> 16 * (element % 2));
        const int expected = codes[row * kTileColumns + column] - (lower ? lower_zero : upper_zero);
        wrong += load_float(&bits, kTypeOf<Half>, 0) == static_cast<float>(expected) ? 0 : 1;
      }
    }
  }
  return wrong;
}

TEMPLATE_TEST_CASE("fragments hold the exact code less its zero point", "[kernels]", Int4, Int8) {
  constexpr int kTop = (1 << TestType::kBits) - 1;
  test::Random random(1);
  for (int zero = 0; zero <= kTop; ++zero) {
    // Each half of the tile holds every code, in a random order.
    std::vector<uint8_t> codes(kStripRows * kTileColumns);
    for (int i = 0; i < std::ssize(codes); ++i) {
      codes[i] = i & kTop;
      std::swap(codes[i], codes[random.integer(i & ~kTop, i)]);
    }
    const std::vector<uint4> tile = pack_tile(TestType::kCodec, codes);
    CAPTURE(zero);
    REQUIRE(count_wrong<TestType, __half>(codes, tile, zero, kTop - zero) == 0);
    REQUIRE(count_wrong<TestType, __nv_bfloat16>(codes, tile, zero, kTop - zero) == 0);
  }
}

TEST_CASE("a tile's bits and positions map to each other", "[kernels]") {
  for (const int bits : {4, 8}) {
    int wrong = 0;
    for (int bit = 0; bit < 8 * tile_bytes(bits); bit += bits) {
      const auto [row, column] = position_in_tile(bits, bit / 32, bit % 32);
      const bool inside = row < kStripRows && column < kTileColumns;
      wrong += inside && bit_in_tile(bits, row, column) == bit ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace qk::cuda
