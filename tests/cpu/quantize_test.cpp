#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <map>
#include <vector>

#include "lib/core/formats/integer.h"
#include "lib/cpu/cpu_backend.h"
#include "tests/support/host_matrix.h"

namespace qk::cpu {
namespace {

constexpr int64_t kRows = 700;
constexpr int64_t kColumns = 150;
constexpr int64_t kGroupSize = 64;
constexpr int64_t kGroups = ceil_div(kColumns, kGroupSize);

struct Results {
  std::vector<uint8_t> codes = std::vector<uint8_t>(kRows * kColumns);
  std::vector<uint16_t> scales = std::vector<uint16_t>(kRows * kGroups);
  std::vector<uint8_t> zeros = std::vector<uint8_t>(kRows * kGroups);

  bool operator==(const Results &) const = default;

  QuantizeTask task(test::HostMatrix &weight, int bits, bool asymmetric) {
    return {dense_matrix(weight.bytes.data(), static_cast<DType>(weight.type), kRows, kColumns),
            integer_format(bits),
            kGroupSize,
            codes.data(),
            dense_matrix(scales.data(), DType::kFloat16, kRows, kGroups),
            asymmetric ? zeros.data() : nullptr};
  }
};

TEST_CASE("the vectorized quantizers agree with quantize_group", "[cpu][quantize]") {
  auto weight = test::random_matrix(GENERATE(as<qk_dtype>{}, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32),
                                    kRows, kColumns, 1);
  const int bits = GENERATE(2, 3, 4, 8);
  const bool asymmetric = GENERATE(false, true);
  const auto scalar = std::map<int, decltype(&quantize_group<Int4>)>{{2, quantize_group<Int2>},
                                                                     {3, quantize_group<Int3>},
                                                                     {4, quantize_group<Int4>},
                                                                     {8, quantize_group<Int8>}}
                          .at(bits);
  Results expected;
  for (int64_t i = 0; i < kRows * kGroups; ++i) {
    scalar(expected.task(weight, bits, asymmetric), i / kGroups, i % kGroups);
  }
  for (const auto instructions : {Instructions::kBest, Instructions::kPortable}) {
    Results results;
    const auto backend = make_backend({{.count = 3}, instructions});
    CHECK_FALSE(
        backend->start_job(nullptr)->quantizer().quantize(results.task(weight, bits, asymmetric)));
    CHECK((results == expected));
  }
}

TEST_CASE("threads report the first value that cannot be quantized", "[cpu][quantize][threads]") {
  auto weight = test::random_matrix(QK_FLOAT32, kRows, kColumns, 1);
  weight.set(440, 70, -1e9);  // beyond any float16 scale
  weight.set(440, 140, NAN);
  for (int64_t row = 441; row < kRows; ++row) {
    weight.set(row, 0, INFINITY);
  }
  Results results;
  const auto backend = make_backend({.threads = {.count = 4}});
  const Position first = backend->start_job(nullptr)
                             ->quantizer()
                             .quantize(results.task(weight, 4, false))
                             .value_or(Position{});
  CHECK(first.row == 440);
  CHECK(first.column == 70);
}

}  // namespace
}  // namespace qk::cpu
