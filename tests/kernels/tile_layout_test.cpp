#include "kernels/formats/tile_layout.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "lib/core/formats/integer.h"
#include "lib/import/ggml_types.h"

namespace qk::cuda {
namespace {

WeightFormat format_of(const ggml::Type &type, int64_t n, int64_t k) {
  return {.n = n,
          .k = k,
          .stored_k = k,
          .id = format_named(type.format),
          .scales = type.scale_format()};
}

// The most that claim any one bit of the payload, among codes, entries and gains.
int most_owners(const WeightFormat &format) {
  const TileLayout layout(format);
  std::vector<int> owners(8 * layout.payload_bytes());
  const auto claim = [&](int64_t first, int bits) {
    for (int bit = 0; bit < bits; ++bit) {
      ++owners.at(first + bit);
    }
  };
  for (int strip = 0; strip < layout.bands * kBandStrips; ++strip) {
    for (int tile = 0; tile < layout.tiles; ++tile) {
      claim(8 * layout.codes_at(strip, tile), 8 * tile_bytes(layout.bits));
    }
  }
  claim(8 * layout.common_gain_at(), 32);
  for (int64_t row = 0; row < format.n; ++row) {
    claim(8 * layout.gain_at(row), 32);
    for (const Plane plane : kPlanes) {
      const int bits = layout.is_in_fields(plane) ? layout.two_level.bits
                                                  : 8 * size_of(format.scales.type_of(plane));
      for (int64_t entry = 0; entry < format.entries(plane); ++entry) {
        claim(layout.entry_bit(plane, row, entry), bits);
      }
    }
  }
  return std::ranges::max(owners);
}

TEST_CASE("the parts of the GPU layout lie within the payload and never overlap", "[kernels]") {
  constexpr int kN = 100;
  constexpr int kK = 3 * kSuperColumns;
  for (const ggml::Type &type : ggml::quantized_types()) {
    CAPTURE(type.name);
    CHECK((type.format == nullptr || most_owners(format_of(type, kN, kK)) == 1));
  }
  for (const int span_columns : {0, 16, 128}) {
    CAPTURE(span_columns);
    CHECK(most_owners({.n = kN,
                       .k = kK,
                       .stored_k = kK,
                       .id = id_of<Int4>(),
                       .scales = {.span_columns = span_columns,
                                  .type = DType::kFloat8E4M3,
                                  .offset_type = DType::kFloat32,
                                  .has_zeros = true,
                                  .has_row_factors = true}}) == 1);
  }
}

TEST_CASE("the GPU layout adds under 4% to every type of GGUF", "[kernels][gguf]") {
  constexpr int64_t kSide = 4096;
  for (const ggml::Type &type : ggml::quantized_types()) {
    if (type.format != nullptr) {
      CAPTURE(type.name);
      CHECK(TileLayout(format_of(type, kSide, kSide)).payload_bytes() * 100 <
            kSide * type.row_bytes(kSide) * 104);
    }
  }
}

}  // namespace
}  // namespace qk::cuda
