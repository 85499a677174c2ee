// What every format of the list gets from its traits, and the scales that any may have.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "lib/api/handles.h"
#include "tests/cpu/contexts.h"
#include "tests/formats/uneven.h"
#include "tests/support/any_format.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"

namespace qk::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// The largest difference, relative to the largest weight of its row.
double distance(const HostMatrix &values, const PlainWeights &expected) {
  double worst = 0;
  for (int64_t row = 0; row < expected.n(); ++row) {
    double largest = 0x1p-149;
    double error = 0;
    for (int64_t column = 0; column < expected.k(); ++column) {
      const double miss = std::abs(values.at(row, column) - expected.at(row, column));
      largest = std::max(largest, std::abs(expected.at(row, column)));
      error = std::isnan(miss) ? INFINITY : std::max(error, miss);
    }
    worst = std::max(worst, error / largest);
  }
  return worst;
}

void check_format(qk_context *context, FormatId format, int rounds = 10,
                  const AnyShape &shape = {}) {
  Random random(static_cast<int>(format));
  // The others have files of tests to themselves.
  for (int round = 0; round < (traits_of(format).has_byte_scales ? rounds : 1); ++round) {
    const auto [packed, reference, description] =
        random_weights(context, format, ScaleMode::kGeneral, random, shape);
    INFO(description);
    REQUIRE(distance(dequantize(context, packed.get()), reference) < 0x1p-21);
    for (const CallSpec &call :
         in_both_directions({{.m = 1, .x_type = QK_FLOAT32},
                             {.m = 20, .x_type = random.pick({QK_FLOAT16, QK_BFLOAT16})}})) {
      check_product(context, packed.get(), reference, call);
    }
  }
}

FORMAT_TEST("weights dequantize and multiply", "[formats]") { check_format(context, format_id); }

TEST_CASE("each instruction set multiplies every format", "[cpu][formats]") {
  const auto context = cpu_context(2, each_instruction_set());
  for (int id = 0; id < std::ssize(all_formats()); ++id) {
    check_format(context.get(), FormatId{id}, 3, {.n = 40});
  }
}

TEST_CASE("a format's codes dequantize to its values", "[formats]") {
  const std::vector<double> values = values_of(id_of<Uneven4>());
  for (int code = 0; code < 16; ++code) {
    CHECK(values.at(code) == Uneven4::value(code));
  }
}

OwnedWeights quantized(qk_context *context, FormatId format, const HostMatrix &weight,
                       DType scale_type) {
  QuantizeRequest request;
  request.weight = tensor_of("weight", weight);
  request.group_size = 32;
  request.scale_type = scale_type;
  request.format = format;
  if (scale_type == DType::kFloat8E4M3) {
    request.largest_weight = 1900;  // for a row factor of 1
  }
  const auto &backend = context->backend;
  return OwnedWeights(
      new qk_weights{quantize_weights(backend, *backend->start_job(nullptr), request)});
}

void unpack_into(const qk_weights *weights, const TensorSet &tensors) {
  unpack_weights(weights->weights, *weights->weights.backend().start_job(nullptr), tensors);
}

BACKEND_TEST("an uneven format quantizes to its nearest values", "[formats]") {
  const DType type = GENERATE(DType::kFloat8E4M3, DType::kFloat8E8M0);
  const HostMatrix weight = random_matrix(QK_FLOAT32, 37, 96, 1);
  const OwnedWeights weights = quantized(context, id_of<Uneven4>(), weight, type);
  const HostMatrix scales = blank_matrix(QK_UINT8, 37, 3);
  TensorSet tensors;
  tensors.add(tensor_of("scales", scales, type));
  unpack_into(weights.get(), tensors);

  const HostMatrix rounded = dequantize(context, weights.get());
  double squared_error = 0;
  int not_nearest = 0;
  for (int64_t i = 0; i < weight.rows * weight.columns; ++i) {
    const auto [row, column] = std::div(i, weight.columns);
    const double scale = byte_value(type, static_cast<int>(scales.at(row, column / 32)));
    const double error = std::abs(rounded.at(row, column) - weight.at(row, column));
    for (int code = 0; code < 16; ++code) {
      not_nearest += std::abs(scale * Uneven4::value(code) - weight.at(row, column)) < error - 1e-6;
    }
    squared_error += error * error;
  }
  CHECK(not_nearest == 0);
  CHECK(squared_error < 0.025 * static_cast<double>(weight.rows * weight.columns));
}

BACKEND_TEST("a weight too large for a one-byte scale is refused", "[formats]") {
  CHECK_THROWS_WITH(quantized(context, id_of<Uneven4>(), constant_matrix(QK_FLOAT32, 2, 32, 3000),
                              DType::kFloat8E4M3),
                    ContainsSubstring("small enough for a float8_e4m3fn scale"));
}

BACKEND_TEST("every one-byte scale has its value, and a NaN is refused", "[formats]") {
  const DType type = GENERATE(DType::kFloat8E4M3, DType::kFloat8E8M0);
  const auto is_nan = [type](int64_t byte) {
    return type == DType::kFloat8E4M3 ? byte % 128 == 127 : byte == 255;
  };
  const HostMatrix ones = constant_matrix(QK_UINT8, 256, 16, 15);
  HostMatrix scales = blank_matrix(QK_UINT8, 256, 1);
  scales.fill([&](int64_t byte, int64_t) { return is_nan(byte) ? 0 : static_cast<double>(byte); });
  Part part;
  part.tensors.add(tensor_of("codes", ones));
  part.tensors.add(tensor_of("scales", scales, type));
  const HostMatrix values =
      dequantize(context, pack_part(context, id_of<Uneven4>(), 16, part).get());
  for (int row = 0; row < 256; ++row) {
    REQUIRE(values.at(row, 3) == byte_value(type, static_cast<int>(scales.at(row, 0))));
  }
  if (is_nan(255)) {
    scales.set(7, 0, 255);
    CHECK_THROWS_WITH(pack_part(context, id_of<Uneven4>(), 16, part),
                      ContainsSubstring("scales[7, 0] is nan"));
  }
}

TEST_CASE("E4M3 rounds to nearest, ties to even", "[formats]") {
  for (int byte = 0; byte < 126; ++byte) {
    const auto low = static_cast<float>(byte_value(DType::kFloat8E4M3, byte));
    const auto middle = static_cast<float>(low + byte_value(DType::kFloat8E4M3, byte + 1)) / 2;
    REQUIRE(float_to_e4m3(-low) == byte + 128);
    REQUIRE(float_to_e4m3(std::nextafter(middle, 0.0F)) == byte);
    REQUIRE(float_to_e4m3(middle) == byte + byte % 2);
    REQUIRE(float_to_e4m3(std::nextafter(middle, 500.0F)) == byte + 1);
  }
}

}  // namespace
}  // namespace qk::test
