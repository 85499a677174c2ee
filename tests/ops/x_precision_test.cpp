// Products and experts that may round x to 8 bits. A batch-invariant context uses the permission at
// every m, so small shapes reach those kernels. The Python tests have the golden vectors.
#include <algorithm>
#include <cmath>

#include "lib/core/float8.h"
#include "tests/support/backends.h"
#include "tests/support/experts.h"
#include "tests/support/product.h"
#include "tests/support/random.h"
#if QK_HAS_CUDA
#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/experts/moe_plan.h"
#include "lib/cuda/kernel_table.h"
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

constexpr qk_x_precision kFp8 = QK_X_PRECISION_FP8;
constexpr qk_x_precision kInt8 = QK_X_PRECISION_INT8;
constexpr qk_activation kSilu = QK_ACTIVATION_SILU;
constexpr qk_dtype kHalves[] = {QK_FLOAT16, QK_BFLOAT16};

// Weights for which a GPU has kernels with 8-bit x.
struct Kind {
  qk_x_precision precision;
  qk_code_type code_type;
  int bits;
  int64_t group_size;
  qk_dtype scale_type;

  [[nodiscard]] WeightsSpec weights(int64_t n, int64_t k, bool gated = false) const {
    return {.n = n,
            .k = k,
            .bits = bits,
            .group_size = group_size,
            .scale_type = scale_type,
            .gated = gated,
            .code_type = code_type,
            .in_blocks = has_x_groups()};
  }

  // Otherwise a whole row of x shares a scale.
  [[nodiscard]] bool has_x_groups() const { return code_type == QK_CODES_E4M3 && group_size > 0; }
};

constexpr Kind kKinds[] = {{kFp8, QK_CODES_E4M3, 8, QK_PER_CHANNEL, QK_FLOAT32},
                           {kFp8, QK_CODES_E4M3, 8, 128, QK_FLOAT32},
                           {kFp8, QK_CODES_E4M3, 8, 256, QK_BFLOAT16},
                           {kFp8, QK_CODES_INTEGER, 4, 128, QK_FLOAT16},
                           {kFp8, QK_CODES_INTEGER, 4, QK_PER_CHANNEL, QK_BFLOAT16},
                           {kInt8, QK_CODES_INTEGER, 8, QK_PER_CHANNEL, QK_FLOAT16}};

// Of the error's norm, against the product with x as it was given.
double bound_of(qk_x_precision precision) { return precision == kFp8 ? 4e-2 : 1.5e-2; }

bool is_gpu(const qk_context *context) { return info_of(context).device_type == QK_DEVICE_CUDA; }

// A CPU is taken at its plan's word. A GPU is held to what its card can do.
bool serves(qk_context *context, const Kind &kind) {
#if QK_HAS_CUDA
  if (is_gpu(context)) {
    return kind.precision == kInt8 || cuda::query_limits(0).has_wgmma;
  }
#endif
  const OwnedWeights weights = pack(context, random_weights(kind.weights(16, 512)));
  const Product product(context, weights.get(), {.x_precision = kind.precision});
  return plan_of(weights.get(), product.args).x_precision != 0;
}

// Checks each kind that the device of `usual` serves, in a batch-invariant context.
void for_each_kind(qk_context *usual,
                   const std::function<void(qk_context *, const Kind &)> &check) {
  const OwnedContext invariant =
      create_context(info_of(usual).device_type, QK_CONTEXT_BATCH_INVARIANT);
  if (std::ranges::none_of(kKinds, [&](const Kind &kind) { return serves(usual, kind); })) {
    SKIP("this CPU rounds no x");
  }
  for (const Kind &kind : kKinds) {
    CAPTURE(kind.precision, kind.code_type, kind.bits, kind.group_size);
    if (serves(usual, kind)) {
      check(invariant.get(), kind);
    }
#if QK_HAS_CUDA
    if (is_gpu(usual) && kind.precision == kInt8) {
      INFO("without wgmma");
      qk_context older{cuda::make_backend({.batch_invariant = true, .wgmma = false})};
      check(&older, kind);
    }
#endif
  }
}

// With float32 y. The plan must say that x is rounded.
HostMatrix multiply(qk_context *context, const Kind &kind, const PlainWeights &plain,
                    const HostMatrix &x) {
  const OwnedWeights weights = pack(context, plain);
  const Product product(
      context, weights.get(),
      {.m = x.rows, .x_type = x.type, .y_type = QK_FLOAT32, .x_precision = kind.precision}, x);
  CHECK(plan_of(weights.get(), product.args).x_precision == kind.precision);
  return product.run();
}

std::vector<double> values_in(const auto &matrix, int64_t rows, int64_t columns) {
  std::vector<double> values(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    values[i] = matrix.at(i / columns, i % columns);
  }
  return values;
}

double relative_error(const HostMatrix &y, const HostMatrix &x, const PlainWeights &plain) {
  const int64_t k = plain.k();
  const std::vector<double> inputs = values_in(x, x.rows, k);
  const std::vector<double> weights = values_in(plain, plain.n(), k);
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.columns; ++j) {
      double exact = 0;
      for (int64_t column = 0; column < k; ++column) {
        exact += inputs[i * k + column] * weights[j * k + column];
      }
      error = std::hypot(error, y.at(i, j) - exact);
      size = std::hypot(size, exact);
    }
  }
  return error == 0 ? 0 : error / size;
}

// As a GPU rounds it, for x that is not tiny.
HostMatrix rounded(const HostMatrix &x, const Kind &kind) {
  HostMatrix result = blank_matrix(QK_FLOAT32, x.rows, x.columns);
  const int64_t width = kind.has_x_groups() ? 128 : x.columns;
  float largest = 0;
  result.fill([&](int64_t row, int64_t column) {
    if (column % width == 0) {
      largest = 0;
      for (int64_t j = column; j < std::min(column + width, x.columns); ++j) {
        largest = std::max(largest, std::abs(static_cast<float>(x.at(row, j))));
      }
    }
    const auto value = static_cast<float>(x.at(row, column));
    if (kind.precision == kInt8) {
      return largest / 127 * std::rint(value * (127 / largest));
    }
    const float scale = largest / 448;
    const float scaled = kind.has_x_groups() ? value * (1 / scale) : value / scale;
    return scale * e4m3_to_float(float_to_e4m3(scaled));
  });
  return result;
}

// Rounding leaves these as they are, so a product must meet the bounds of an exact one: every 16
// columns hold the largest code, and the scales are powers of two.
HostMatrix whole_codes(const Kind &kind, qk_dtype type, int64_t m, int64_t k, Random &random) {
  const double top = kind.precision == kFp8 ? 448 : 127;
  HostMatrix x = blank_matrix(type, m, k);
  x.fill([&](int64_t row, int64_t column) {
    const auto any = static_cast<float>(random.uniform(-top, top));
    const double code = kind.precision == kFp8 ? e4m3_to_float(float_to_e4m3(any)) : std::rint(any);
    const int64_t group = kind.has_x_groups() ? column / kind.group_size : 0;
    return std::ldexp(column % 16 == 0 ? std::copysign(top, any) : code,
                      static_cast<int>((row + group) % 3) - 1 - std::ilogb(top));
  });
  return x;
}

CallSpec random_call(const Kind &kind, int64_t m, bool gated, Random &random) {
  const auto any_type_or_none = [&] {
    return random.pick<qk_dtype>({0, 0, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
  };
  const bool ragged = random.one_in(2);
  const auto activation =
      static_cast<qk_activation>(random.integer(kSilu, QK_ACTIVATION_SWIGLU_OAI));
  return {.m = m,
          .x_type = kHalves[random.integer(0, 1)],
          .y_type = any_type_or_none(),
          .bias_type = any_type_or_none(),
          .addend = random.pick({Addend::kNone, Addend::kSeparate, Addend::kInPlace}),
          .x_gap = ragged ? random.integer(0, 8) : 0,
          .y_gap = ragged ? random.integer(0, 3) : 0,
          .x_shift = ragged ? random.integer(0, 1) : 0,
          .y_shift = ragged ? random.integer(0, 1) : 0,
          .own_workspace = random.one_in(2),
          .seed = random.bits(),
          .norm_gain_type = any_type_or_none(),
          .activation = gated ? activation : random.pick<qk_activation>({0, 0, 0, kSilu}),
          .x_precision = kind.precision};
}

// Gives the precision that was used. Under a norm, it is gain * x that holds whole codes.
qk_x_precision check_whole_codes(qk_context *context, const Kind &kind, const qk_weights *weights,
                                 const PlainWeights &plain, const CallSpec &call) {
  Random random(call.seed);
  HostMatrix x = whole_codes(kind, call.x_type, call.m, plain.k(), random);
  HostMatrix gain;
  if (call.norm_gain_type != 0) {
    gain = blank_matrix(call.norm_gain_type, 1, plain.k());
    gain.fill([&](int64_t, int64_t) { return random.pick({-1.0, 0.5, 1.0, 2.0}); });
    x.fill([&](int64_t row, int64_t column) { return x.at(row, column) / gain.at(0, column); });
  }
  Product product(context, weights, call, x);
  if (gain) {
    product.args.norm_gain = (product.norm_gain = {context, gain, call.x_shift}).data();
  }
  const qk_gemm_plan plan = plan_of(weights, product.args);
  INFO(call << ", kernel: " << plan.kernel);
  product.enqueue();
  CHECK(product.fault(plain) == "");
  CHECK(plan.workspace_size <= sizes_for(context, format_of(weights), call.m).workspace_size);
  return plan.x_precision;
}

BACKEND_TEST("any call is exact for x that 8 bits hold", "[x_precision]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    Random random(&kind - kKinds);
    const bool on_gpu = is_gpu(invariant);
    for (const auto &[n, k] : {std::pair{256, 512}, {200, 1000}, {33, 331}, {392, 2064}}) {
      for (const bool gated : {false, true}) {
        const WeightsSpec spec = kind.weights((on_gpu ? n : 9) * (gated ? 2 : 1), k, gated);
        INFO(spec);
        const PlainWeights plain = random_weights(spec);
        const OwnedWeights weights = pack(invariant, plain);
        for (const int64_t most : {1, 16, on_gpu ? 130 : 20, on_gpu ? 600 : 40}) {
          const CallSpec call =
              random_call(kind, most - random.integer(0, most / 2), gated, random);
          if (is_sampled()) {
            CHECK(check_whole_codes(invariant, kind, weights.get(), plain, call) == kind.precision);
          }
        }
      }
    }
  });
}

CUDA_TEST("large products use the permission without invariance too", "[x_precision][heavy]") {
  for (const Kind &kind : kKinds) {
    const WeightsSpec spec = kind.weights(6144, 4096);
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    const OwnedWeights weights = pack(context, plain);
    Random random(&kind - kKinds);
    for (const int64_t m : {8, 64, 128, 300, 1024}) {
      const CallSpec call = m == 1024 ? CallSpec{.m = m, .x_precision = kind.precision}
                                      : random_call(kind, m, false, random);
      const qk_x_precision used = check_whole_codes(context, kind, weights.get(), plain, call);
      CHECK((m < 1024 || used == (serves(context, kind) ? kind.precision : 0)));
    }
  }
}

BACKEND_TEST("random x is rounded by the rule, and within the bound", "[x_precision][accuracy]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const PlainWeights plain = random_weights(kind.weights(72, 1000));
    for (const qk_dtype type : kHalves) {
      const HostMatrix x = random_matrix(type, 24, plain.k(), 1);
      const HostMatrix y = multiply(invariant, kind, plain, x);
      CHECK(relative_error(y, x, plain) <= bound_of(kind.precision));
      if (is_gpu(invariant)) {
        CHECK(relative_error(y, rounded(x, kind), plain) <= (kind.precision == kFp8 ? 5e-3 : 1e-5));
      }
    }
  });
}

// Tensor cores cut bits off FP8 sums, and with one sign those losses add up.
BACKEND_TEST("long sums are within the bound, also if all is positive", "[x_precision][heavy]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    PlainWeights plain = random_weights(kind.weights(32, 28672));
    HostMatrix x = random_matrix(QK_FLOAT16, 16, plain.k(), 1);
    CHECK(relative_error(multiply(invariant, kind, plain, x), x, plain) <=
          bound_of(kind.precision));
    for (HostMatrix *matrix : {&x, &plain.scales}) {
      matrix->fill([&](int64_t i, int64_t j) { return std::abs(matrix->at(i, j)); });
    }
    for (uint8_t &code : plain.codes.bytes) {
      code = kind.code_type == QK_CODES_E4M3 ? code % 128 : code | 1 << (kind.bits - 1);
    }
    CHECK(relative_error(multiply(invariant, kind, plain, x), x, plain) <=
          bound_of(kind.precision));
  });
}

BACKEND_TEST("a NaN or an infinity in rounded x fills its row, and no other",
             "[x_precision][accuracy]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const OwnedWeights weights = pack(invariant, random_weights(kind.weights(40, 600)));
    for (const qk_dtype type : kHalves) {
      for (const qk_dtype gain_type : {0, type}) {
        const CallSpec call{
            .m = 20, .x_type = type, .norm_gain_type = gain_type, .x_precision = kind.precision};
        HostMatrix x = random_matrix(type, call.m, 600, 1);
        const HostMatrix clean = Product(invariant, weights.get(), call, x).run();
        x.set(1, 599, NAN);
        x.set(10, 130, INFINITY);
        x.set(19, 0, -INFINITY);
        const HostMatrix y = Product(invariant, weights.get(), call, x).run();
        int64_t wrong = 0;
        for (int64_t i = 0; i < y.rows; ++i) {
          for (int64_t j = 0; j < y.columns; ++j) {
            wrong +=
                (i % 9 == 1 ? std::isfinite(y.at(i, j)) : y.at(i, j) != clean.at(i, j)) ? 1 : 0;
          }
        }
        INFO(call);
        CHECK(wrong == 0);
      }
    }
  });
}

BACKEND_TEST("fault: rows of rounded x that are zero, tiny or huge", "[x_precision][faults]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const PlainWeights plain = random_weights(kind.weights(16, 512));
    Random random(1);
    const HostMatrix usual = whole_codes(kind, QK_BFLOAT16, 1, plain.k(), random);
    const double factors[] = {0, 6e-38, 0x1p115};
    HostMatrix x = blank_matrix(QK_BFLOAT16, 3, plain.k());
    x.fill([&](int64_t row, int64_t column) { return factors[row] * usual.at(0, column); });
    const HostMatrix y = multiply(invariant, kind, plain, x);
    for (int64_t j = 0; j < y.columns; ++j) {
      CHECK(y.at(0, j) == 0);
      CHECK(std::abs(y.at(1, j)) < 1e-35);
    }
    CHECK(relative_error(y, x, plain) <= 5e-3);
  });
}

// The longer sum is over 2^31.
BACKEND_TEST("fault: int8 sums that saturate", "[x_precision][faults]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    for (const int64_t k : {16, 140000}) {
      if (kind.precision == kInt8) {
        PlainWeights plain = random_weights(kind.weights(2, k));
        plain.codes = constant_matrix(QK_UINT8, 2, k, 0);
        plain.scales = constant_matrix(QK_FLOAT16, 2, 1, 1);
        const OwnedWeights weights = pack(invariant, plain);
        const Product product(invariant, weights.get(),
                              {.m = 1, .y_type = QK_FLOAT32, .x_precision = kInt8},
                              constant_matrix(QK_FLOAT16, 1, k, -128));
        CAPTURE(k);
        CHECK(std::abs(product.run().at(0, 1) / static_cast<double>(128 * 128 * k) - 1) < 1e-3);
      }
    }
  });
}

BACKEND_TEST("fault: a negative scale with rounded x", "[x_precision][faults]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    PlainWeights plain = random_weights(kind.weights(16, 512));
    const int one = kind.code_type == QK_CODES_E4M3 ? float_to_e4m3(1) : (1 << (kind.bits - 1)) + 1;
    plain.codes = constant_matrix(QK_UINT8, 16, 512, one);
    plain.scales.fill(
        [](int64_t row, int64_t group) { return row % 2 == 0 && group == 0 ? -1 : 1; });
    const HostMatrix y = multiply(invariant, kind, plain, constant_matrix(QK_FLOAT16, 1, 512, 1));
    const auto negated = static_cast<double>(kind.group_size > 0 ? kind.group_size : 512);
    CHECK(std::abs(y.at(0, 1) - 512) < 1);
    CHECK(std::abs(y.at(0, 2) - (512 - 2 * negated)) < 1);
  });
}

BACKEND_TEST("the plan tells whether any weights use the permission", "[x_precision]") {
  const OwnedContext invariant =
      create_context(info_of(context).device_type, QK_CONTEXT_BATCH_INVARIANT);
  const auto is_used = [&](const WeightsSpec &spec, CallSpec call) {
    call.m = 24;
    call.y_type = QK_FLOAT32;
    INFO(spec << ", " << call);
    const PlainWeights plain = random_weights(spec);
    const OwnedWeights weights = pack(invariant.get(), plain);
    Product product(invariant.get(), weights.get(), call);
    const qk_x_precision used = plan_of(weights.get(), product.args).x_precision;
    const HostMatrix y = product.run();
    if (used != 0) {
      CHECK(used == call.x_precision);
      CHECK(relative_error(y, product.x.initial(), plain) <= bound_of(used));
      return true;
    }
    product.args.x_precision = 0;
    CHECK((product.run() == y));
    return false;
  };
  for (const qk_x_precision precision : {kFp8, kInt8}) {
    for (const WeightsSpec &spec : varied_weights()) {
      is_used(spec, {.x_precision = precision});
    }
    CHECK_FALSE(is_used({.codebook = QK_CODEBOOK_E8P12}, {.x_precision = precision}));
  }
  for (const Kind &kind : kKinds) {
    const WeightsSpec spec = kind.weights(32, 512);
    if (spec.in_blocks) {
      WeightsSpec by_row = spec;
      by_row.in_blocks = false;
      CHECK_FALSE(is_used(by_row, {.x_precision = kind.precision}));
    }
    CHECK_FALSE(is_used(spec, {.transposed = true, .x_precision = kind.precision}));
    is_used(spec, {.x_type = QK_FLOAT32, .x_precision = kind.precision});
    is_used(spec, {.x_precision = kind.precision == kFp8 ? kInt8 : kFp8});
  }
}

// h += down(activation(gate_up(norm(h)))). Each call writes its codes of x where the one before may
// still be reading its own.
CUDA_TEST("a chain of calls that round x gives the bits of calls that wait",
          "[x_precision][streams]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const OwnedWeights gate_up = pack(invariant, random_weights(kind.weights(1024, 512, true)));
    const OwnedWeights down = pack(invariant, random_weights(kind.weights(512, 512)));
    const OwnedStream stream = create_stream(invariant);
    const CallSpec usual{.m = 100, .own_workspace = true, .x_precision = kind.precision};
    CallSpec fused = usual;
    fused.norm_gain_type = QK_FLOAT16;
    fused.activation = kSilu;
    Product first(invariant, gate_up.get(), fused);
    Product second(invariant, down.get(), usual);
    const DeviceMatrix h(invariant, second.x.initial());
    const DeviceBuffer workspace(invariant, first.workspace.size() + second.workspace.size());
    first.args.x = second.args.addend = second.args.y = h.data();
    second.args.x = first.y.data();
    first.args.workspace = second.args.workspace = workspace.data();
    const auto run = [&](bool waits) {
      h.reset();
      const int calls = is_brief() ? 4 : 20;
      for (int call = 0; call < calls; ++call) {
        (call % 2 == 0 ? first : second).enqueue(stream.get());
        if (waits || call == calls - 1) {
          ok(qk_synchronize(invariant, stream.get()));
        }
      }
      return h.download();
    };
    const HostMatrix waited = run(true);
    CHECK(std::isfinite(waited.at(99, 0)));
    CHECK((run(false) == waited));
  });
}

qk_x_precision precision_of(const Moe &moe) {
  auto plan = sized<qk_gemm_plan>();
  ok(qk_plan_moe(moe.packed, &moe.args, &plan));
  return plan.x_precision;
}

BACKEND_TEST("experts that round x are near the reference", "[x_precision][experts]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    Random random(&kind - kKinds);
    for (const bool gated : {true, false}) {
      const PlainExperts plain({.count = 3,
                                .hidden = gated ? 512 : 328,
                                .width = gated ? 384 : 300,
                                .matrices = kind.weights(0, 0),
                                .gated = gated,
                                .biases = gated == random.one_in(2)});
      const OwnedExperts experts = plain.pack(invariant);
      for (const int64_t tokens : {1, is_gpu(invariant) ? 300 : 5}) {
        const Moe moe(invariant, experts.get(),
                      {.tokens = tokens,
                       .x_type = kHalves[random.integer(0, 1)],
                       .y_type = random.pick<qk_dtype>({0, QK_FLOAT32}),
                       .gap = random.pick({0, 3}),
                       .addend = random.one_in(2),
                       .flags = random.one_in(4) ? uint64_t{QK_MOE_UNSUMMED} : 0,
                       .seed = random.bits(),
                       .x_precision = kind.precision});
        CAPTURE(gated, tokens, moe.args.x_type, moe.args.flags);
        CHECK(precision_of(moe) == kind.precision);
        const HostMatrix first = moe.run();
        // The errors of three products add up, and it is single rows that are compared.
        CHECK(moe.fault(plain, 3 * bound_of(kind.precision)) == "");
        CHECK((is_brief() || moe.run() == first));
      }
    }
  });
}

// Each row of the gate and of up picks one column of x, whose entries are 0 or one value for each
// token. So the activation has one magnitude too, and neither product's input loses by rounding.
void check_exact_experts(qk_context *context, const Kind &kind, int64_t hidden, int64_t width,
                         int64_t tokens) {
  PlainExperts plain(
      {.count = 3, .hidden = hidden, .width = width, .matrices = kind.weights(0, 0)});
  Random random(1);
  const bool is_float = kind.code_type == QK_CODES_E4M3;
  const int zero = is_float ? 0 : 1 << (kind.bits - 1);
  for (PlainExperts::Expert &expert : plain.experts) {
    expert.up.scales.fill([](int64_t, int64_t group) { return group == 1 ? 0.25 : 0.5; });
    std::ranges::fill(expert.up.codes.bytes, zero);
    for (int64_t row = 0; row < 2 * width; ++row) {
      const int64_t column = random.integer(0, hidden - 1);
      const int size = kind.group_size > 0 && column / kind.group_size == 1 ? 4 : 2;
      const int step = row >= width && random.one_in(2) ? -size : size;
      expert.up.codes.set(row, column,
                          is_float ? float_to_e4m3(static_cast<float>(step)) : zero + step);
    }
  }
  const OwnedExperts experts = plain.pack(context);
  Moe moe(context, experts.get(), {.tokens = tokens, .x_precision = kind.precision});
  HostMatrix x = moe.x.initial();
  const HostMatrix &ids = moe.ids.initial();
  x.fill([&](int64_t token, int64_t) -> double {
    const bool is_skipped = ids.at(token, 0) < 0 && ids.at(token, 1) < 0;
    return is_skipped ? NAN : (random.one_in(3) ? 0 : 1 + static_cast<double>(token % 7) / 4);
  });
  moe.args.x = (moe.x = {context, x}).data();
  CHECK(precision_of(moe) == kind.precision);
  static_cast<void>(moe.run());
  CHECK(moe.fault(plain, kind.precision == kFp8 ? 6e-3 : 0) == "");
}

BACKEND_TEST("experts are exact for inputs that 8 bits hold", "[x_precision][experts][accuracy]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    check_exact_experts(invariant, kind, 384, 272, is_gpu(invariant) ? 300 : 6);
  });
}

CUDA_TEST("large experts use the permission too", "[x_precision][experts][heavy]") {
  for (const Kind &kind : {kKinds[1], kKinds[3], kKinds[5]}) {
    CAPTURE(kind.precision, kind.bits);
    if (serves(context, kind)) {
      check_exact_experts(context, kind, 2048, 1024, 2048);
    }
  }
}

CUDA_TEST("a token's bits depend on no other when experts round x",
          "[x_precision][experts][invariance]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const PlainExperts plain(
        {.count = 3, .hidden = 512, .width = 384, .matrices = kind.weights(0, 0), .biases = true});
    const OwnedExperts experts = plain.pack(invariant);
    Moe moe(invariant, experts.get(), {.tokens = 400, .x_precision = kind.precision});
    const HostMatrix all = moe.run();
    moe.args.workspace = nullptr;
    moe.args.workspace_size = 0;
    for (const int64_t tokens : {1, 13, 100}) {
      CAPTURE(tokens);
      moe.args.tokens = tokens;
      moe.y.reset();
      CHECK((cropped(moe.run(), {0, tokens}, {0, 512}) == cropped(all, {0, tokens}, {0, 512})));
    }
  });
}

#if QK_HAS_CUDA

CUDA_TEST("experts that round x are exact with any tiling", "[x_precision][experts][forced]") {
  cuda::ForcedMoe forced;
  qk_context own{cuda::make_backend({.batch_invariant = true, .forced_moe = &forced})};
  Random random(2);
  for (const Kind &kind : {kKinds[0], kKinds[1], kKinds[3]}) {
    for (int round = 0; serves(context, kind) && round < (is_brief() ? 6 : 24); ++round) {
      forced = {.sorts = true, .up = random.bits(), .down = random.bits()};
      CAPTURE(kind.bits, kind.group_size, round);
      check_exact_experts(&own, kind, 384, 272, random.integer(1, 500));
    }
  }
}

CUDA_TEST("graphs replay calls that round x", "[x_precision][graph]") {
  for_each_kind(context, [](qk_context *invariant, const Kind &kind) {
    const OwnedStream stream = create_stream(invariant);
    const auto check = [&](const auto &call) {
      const Graph graph(stream.get(), [&] { call.enqueue(stream.get()); });
      graph.run();
      const HostMatrix replayed = call.y.download();
      call.y.reset();
      CHECK((call.run() == replayed));
      call.y.reset();
      if (call.workspace.size() > 0) {
        call.workspace.upload(Bytes(call.workspace.size(), kUnwritten));
      }
      graph.run();
      CHECK((call.y.download() == replayed));
    };
    const OwnedWeights weights = pack(invariant, random_weights(kind.weights(200, 600)));
    for (const bool own : {false, true}) {
      check(Product(invariant, weights.get(),
                    {.m = 70, .own_workspace = own, .x_precision = kind.precision}));
    }
    const PlainExperts plain({.hidden = 384, .width = 384, .matrices = kind.weights(0, 0)});
    const OwnedExperts experts = plain.pack(invariant);
    check(Moe(invariant, experts.get(), {.tokens = 70, .x_precision = kind.precision}));
  });
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
