#include "lib/core/float16.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <vector>

#include "tests/support/host_matrix.h"

namespace qk::test {
namespace {

struct Half {
  qk_dtype type;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);
  uint16_t infinity;
};

constexpr Half kHalves[] = {{QK_FLOAT16, float16_to_float, float_to_float16, 0x7c00},
                            {QK_BFLOAT16, bfloat16_to_float, float_to_bfloat16, 0x7f80}};

TEST_CASE("16-bit floats have their standard landmarks", "[float16]") {
  CHECK(float16_to_float(0x3c00) == 1.0F);
  CHECK(float16_to_float(0xfbff) == -65504.0F);
  CHECK(float16_to_float(0x0001) == 0x1p-24F);
  CHECK(bfloat16_to_float(0x3f80) == 1.0F);
  CHECK(bfloat16_to_float(0xc049) == -3.140625F);
}

TEST_CASE("every 16-bit float widens exactly", "[float16]") {
  for (const Half &half : kHalves) {
    INFO(type_name(half.type));
    std::vector<int> wrong;
    for (int bits = 0; bits <= 0xffff; ++bits) {
      const double actual = half.widen(static_cast<uint16_t>(bits));
      const double expected = decode_half(half.type, static_cast<uint16_t>(bits));
      if (std::isnan(expected) ? !std::isnan(actual)
                               : bit_cast<uint64_t>(actual) != bit_cast<uint64_t>(expected)) {
        wrong.push_back(bits);
      }
    }
    CHECK(wrong == std::vector<int>{});
  }
}

TEST_CASE("narrowing rounds to nearest, and ties to even, at every boundary", "[float16]") {
  for (const Half &half : kHalves) {
    INFO(type_name(half.type));
    std::vector<float> wrong;
    const auto expect = [&](float value, int bits) {
      if (half.narrow(value) != bits || half.narrow(-value) != (bits | 0x8000) ||
          encode_half(half.type, value) != bits) {
        wrong.push_back(value);
      }
    };
    double step = 0;
    for (uint16_t bits = 0; bits < half.infinity; ++bits) {
      const double value = decode_half(half.type, bits);
      step = bits + 1 == half.infinity ? step : decode_half(half.type, bits + 1) - value;
      const auto tie = static_cast<float>(value + step / 2);
      expect(static_cast<float>(value), bits);
      expect(std::nextafter(tie, 0.0F), bits);
      expect(tie, bits + bits % 2);
      expect(std::nextafter(tie, INFINITY), bits + 1);
    }
    expect(0x1p-149F, 0);
    expect(0x1.fffffep127F, half.infinity);
    expect(INFINITY, half.infinity);
    CHECK(wrong == std::vector<float>{});
  }
}

TEST_CASE("a NaN narrows to a NaN, whatever its payload", "[float16]") {
  for (const Half &half : kHalves) {
    for (const uint32_t bits : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xff800001U, 0xffffffffU}) {
      CAPTURE(type_name(half.type), bits);
      CHECK(std::isnan(decode_half(half.type, half.narrow(bit_cast<float>(bits)))));
    }
  }
}

}  // namespace
}  // namespace qk::test
