#include <algorithm>
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

struct Options {
  int bits;
  int64_t group_size;
  bool asymmetric;
  qk_dtype type;
};

constexpr Options kVariedOptions[] = {{4, 128, false, QK_FLOAT16},
                                      {4, 32, true, QK_BFLOAT16},
                                      {4, 100, true, QK_FLOAT32},
                                      {4, QK_PER_CHANNEL, false, QK_FLOAT32},
                                      {8, QK_PER_CHANNEL, false, QK_FLOAT16},
                                      {8, 64, true, QK_FLOAT32},
                                      {8, 1000, false, QK_BFLOAT16},
                                      {2, 64, false, QK_FLOAT16},
                                      {2, 16, true, QK_BFLOAT16},
                                      {2, QK_PER_CHANNEL, true, QK_FLOAT32},
                                      {3, 128, false, QK_BFLOAT16},
                                      {3, 32, true, QK_FLOAT16},
                                      {3, 100, false, QK_FLOAT32}};

// Ordinary rows, then ones with an outlier, of one sign, constant and all zero.
HostMatrix varied_floats(qk_dtype type) {
  HostMatrix floats = random_matrix(type, 37, 333, 1);
  floats.set(32, 5, 50);
  for (int64_t column = 0; column < floats.columns; ++column) {
    floats.set(33, column, std::abs(floats.at(33, column)) + 1);
    floats.set(34, column, -std::abs(floats.at(34, column)));
    floats.set(35, column, 0.75);
    floats.set(36, column, 0);
  }
  return floats;
}

PlainWeights quantize(qk_context *context, const qk_tensor &floats, const Options &options,
                      qk_dtype scale_type = 0) {
  QuantizeCall call(floats);
  call.args.bits = options.bits;
  call.args.group_size = options.group_size;
  call.args.asymmetric = options.asymmetric ? 1 : 0;
  call.args.scale_type = scale_type;
  return unpack(call.run(context).get());
}

double squared_error(const std::vector<double> &group, double scale, double zero, int bits) {
  double sum = 0;
  for (const double value : group) {
    const double code = std::clamp<double>(std::rint(value / scale) + zero, 0, (1 << bits) - 1);
    sum += std::pow(scale * (code - zero) - value, 2);
  }
  return sum;
}

// Of the textbook grid: the finest that covers the group and zero, with its scale as stored.
double min_max_error(const std::vector<double> &group, const Options &options) {
  const double low = std::min(*std::min_element(group.begin(), group.end()), 0.0);
  const double high = std::max(*std::max_element(group.begin(), group.end()), 0.0);
  if (low == high) {
    return 0;
  }
  const int middle = 1 << (options.bits - 1);
  const double step = options.asymmetric ? (high - low) / (2 * middle - 1)
                                         : std::max(-low / middle, high / (middle - 1));
  const double scale = constant_matrix(options.type, 1, 1, step).at(0, 0);
  const double zero =
      options.asymmetric ? std::min(std::rint(-low / scale), 2.0 * middle - 1) : middle;
  return squared_error(group, scale, zero, options.bits);
}

BACKEND_TEST("codes are the nearest, on a grid no worse than min-max", "[quantize]") {
  for (const Options &options : kVariedOptions) {
    CAPTURE(options.bits, options.group_size, options.asymmetric, options.type);
    const HostMatrix floats = varied_floats(options.type);
    const PlainWeights plain = quantize(context, floats.tensor(), options);
    REQUIRE(plain.scales.type == options.type);
    REQUIRE(static_cast<bool>(plain.zeros) == options.asymmetric);

    int not_nearest = 0;
    int worse = 0;
    double total = 0;
    double min_max_total = 0;
    for (int64_t row = 0; row < plain.n(); ++row) {
      for (int64_t group = 0, column = 0; column < plain.k(); ++group) {
        std::vector<double> values;
        double error = 0;
        for (; column < plain.k() && plain.group_of(column) == group; ++column) {
          values.push_back(floats.at(row, column));
          error += std::pow(plain.at(row, column) - values.back(), 2);
        }
        const double zero = plain.zeros ? plain.zeros.at(row, group) : 1 << (plain.bits - 1);
        const double scale = plain.scales.at(row, group);
        // The library compares errors in float32.
        const auto exceeds = [&](double bound) { return !(error <= bound * 1.001 + 1e-11); };
        not_nearest += exceeds(squared_error(values, scale, zero, plain.bits));
        worse += exceeds(min_max_error(values, options));
        total += error;
        min_max_total += min_max_error(values, options);
      }
    }
    CHECK(not_nearest == 0);
    CHECK(worse == 0);
    CHECK(total < min_max_total);
  }
}

BACKEND_TEST("weights that lie on a grid quantize exactly", "[quantize]") {
  for (const int bits : kEveryWidth) {
    for (const bool asymmetric : {false, true}) {
      PlainWeights plain = random_weights(
          {.bits = bits, .zeros = asymmetric ? Zeros::kInteger : Zeros::kNone, .magnitude = 1});
      plain.scales.fill([&](int64_t i, int64_t j) { return std::abs(plain.scales.at(i, j)); });
      for (int64_t row = 0; row < plain.n(); ++row) {
        for (const int64_t first : {0, 128}) {
          plain.codes.set(row, first, 0);
          plain.codes.set(row, first + 1, (1 << bits) - 1);
        }
      }
      const HostMatrix floats = dequantize(context, pack(context, plain).get());
      CHECK(quantize(context, floats.tensor(), {bits, 128, asymmetric, 0}, QK_FLOAT16) == plain);
    }
  }
}

BACKEND_TEST("quantizing is blind to the size of the values", "[quantize]") {
  const HostMatrix floats = random_matrix(QK_FLOAT32, 8, 256, 1);
  const Options options{4, 128, true, QK_FLOAT32};
  for (const int exponent : {-100, 100}) {
    HostMatrix scaled = floats;
    scaled.fill([&](int64_t i, int64_t j) { return std::ldexp(floats.at(i, j), exponent); });
    CHECK(quantize(context, scaled.tensor(), options).codes ==
          quantize(context, floats.tensor(), options).codes);
  }
}

BACKEND_TEST("floats may be strided, and in host or device memory", "[quantize]") {
  for (const Options &options : {kVariedOptions[0], kVariedOptions[5]}) {
    const HostMatrix floats = varied_floats(options.type);
    const PlainWeights expected = quantize(context, floats.tensor(), options);
    const HostMatrix with_gaps = converted(floats, floats.type, 3);
    const HostMatrix by_columns = transposed(floats);
    const DeviceMatrix on_device(context, with_gaps, 1);
    for (const qk_tensor &source :
         {with_gaps.tensor(), transposed(by_columns.tensor()), on_device.tensor()}) {
      CHECK(quantize(context, source, options) == expected);
    }
  }
}

BACKEND_TEST("quantized weights multiply as their codes say", "[quantize]") {
  const HostMatrix floats = varied_floats(QK_FLOAT16);
  const OwnedWeights weights = QuantizeCall(floats.tensor()).run(context);
  check_weights(context, weights.get(), unpack(weights.get()));
}

CUDA_TEST("both backends choose the same codes", "[quantize]") {
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  for (const Options &options : kVariedOptions) {
    CAPTURE(options.bits, options.group_size, options.asymmetric, options.type);
    const HostMatrix floats = varied_floats(options.type);
    CHECK(quantize(context, floats.tensor(), options) ==
          quantize(cpu.get(), floats.tensor(), options));
  }
}

BACKEND_TEST("quantizing refuses bad arguments and values", "[quantize][refusal]") {
  HostMatrix floats = random_matrix(QK_FLOAT32, 20, 200, 1);
  const auto quantize_with = [&](void (*change)(QuantizeCall &)) {
    QuantizeCall call(floats.tensor());
    change(call);
    qk_weights *weights = nullptr;
    const qk_status status = qk_quantize_weights(context, &call.args, nullptr, &weights);
    qk_destroy_weights(weights);
    return status;
  };
  using Call = QuantizeCall;
  CHECK_THAT(quantize_with([](Call &c) { c.args.bits = 0; }), Refused({"bits", "0"}));
  CHECK_THAT(quantize_with([](Call &c) { c.args.group_size = 0; }), Refused({"group_size", "0"}));
  CHECK_THAT(quantize_with([](Call &c) { c.args.asymmetric = 2; }), Refused({"asymmetric", "2"}));
  CHECK_THAT(quantize_with([](Call &c) { c.args.scale_type = QK_INT8; }), Refused({"scale_type"}));
  CHECK_THAT(quantize_with([](Call &c) { c.args.weight = nullptr; }), Refused({"weight is NULL"}));
  CHECK_THAT(quantize_with([](Call &c) { c.weight.dtype = QK_INT32; }), Refused({"int32"}));
  CHECK_THAT(quantize_with([](Call &c) { c.weight.rank = 1; }), Refused({"weight", "shape"}));

  const auto float16_scales = [](Call &c) { c.args.scale_type = QK_FLOAT16; };
  for (const double value : {std::nan(""), -HUGE_VAL, 1e30}) {
    floats.set(19, 150, value);
    CHECK_THAT(quantize_with(float16_scales), Refused({"weight[19, 150]"}));
  }
  CHECK(quantize_with([](Call &) {}) == QK_OK);
}

BACKEND_TEST("a subnormal scale clips no more than a step", "[quantize]") {
  HostMatrix weight = blank_matrix(QK_FLOAT16, 40, 128);
  weight.fill([](int64_t row, int64_t column) {
    return 1e-6 * static_cast<double>((row + 1) * (column % 2 == 0 ? 1 : -1));
  });
  QuantizeCall call(weight.tensor());
  call.args.bits = 8;
  const OwnedWeights weights = call.run(context);
  const PlainWeights plain = unpack(weights.get());
  for (int64_t i = 0; i < 2 * weight.rows; ++i) {
    REQUIRE(std::abs(plain.at(i / 2, i % 2) - weight.at(i / 2, i % 2)) <=
            plain.scales.at(i / 2, 0));
  }
}

BACKEND_TEST("the global scale suits weights of either sign up to largest_weight", "[quantize]") {
  constexpr float kLargest = 127 * 448;  // IQ4's values run from -127 to only 113
  for (const double value : {-kLargest, kLargest}) {
    const HostMatrix weight = constant_matrix(QK_FLOAT32, 16, 32, value);
    QuantizeCall call(weight.tensor());
    call.args.code_type = QK_CODES_IQ4;
    call.args.group_size = 16;
    call.args.scale_type = QK_FLOAT8_E4M3;
    call.args.largest_weight = kLargest;
    CHECK(std::abs(dequantize(context, call.run(context).get()).at(0, 0) / value - 1) < 0.07);
  }
}

}  // namespace
}  // namespace qk::test
