#include "lib/cpu/strips.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <vector>

#include "lib/core/formats/integer.h"

namespace qk::cpu {
namespace {

TEST_CASE("the planes of the CPU layout fill the payload and never overlap", "[cpu][pack]") {
  const WeightFormat format{.n = 48,
                            .k = 80,
                            .stored_k = 80,
                            .id = plain_integer_format(GENERATE(2, 3, 4, 5, 6, 8)),
                            .scales = {.span_columns = GENERATE(0, 16, 64),
                                       .type = DType::kFloat16,
                                       .offset_type = DType::kFloat32,
                                       .has_zeros = true}};
  std::vector<uint8_t> owners(Strips::payload_bytes(format));
  const Strips strips(format, owners.data());
  const auto claim = [&](const void *element, int64_t bytes) {
    const int64_t first = static_cast<const uint8_t *>(element) - owners.data();
    for (int64_t i = 0; i < bytes; ++i) {
      ++owners.at(first + i);
    }
  };
  for (int64_t row = 0; row < format.n; ++row) {
    for (int64_t column = 0; column < format.k; column += kStepColumns) {
      const auto *halves = reinterpret_cast<const uint16_t *>(strips.step(row, column));
      for (int half = 0; half < format.bits(); ++half) {
        claim(halves + half_index(format.bits(), static_cast<int>(row % kStripRows), half), 2);
      }
    }
    for (const Plane plane : kPlanes) {
      const int bytes = size_of(format.scales.type_of(plane));
      for (int64_t entry = 0; entry < format.entries(plane); ++entry) {
        const int64_t column = entry * format.scales.columns_of(plane);
        claim(strips.planes[plane] + bytes * strips.index(plane, row, column), bytes);
      }
    }
  }
  CHECK(std::count(owners.begin(), owners.end(), 1) == std::ssize(owners));
}

TEST_CASE("the CPU layout adds under 3% to codes and scales", "[cpu][pack]") {
  const int64_t n = 50257;
  const int64_t k = 4544;
  const WeightFormat format{
      .n = n,
      .k = k,
      .stored_k = k,
      .id = id_of<Int4>(),
      .scales = {.span_columns = 128, .type = DType::kFloat16, .has_zeros = true}};
  const int64_t codes_and_scales = n * (k / 2 + 2 * format.spans());
  CHECK(Strips::payload_bytes(format) * 100 < codes_and_scales * 103);
}

}  // namespace
}  // namespace qk::cpu
