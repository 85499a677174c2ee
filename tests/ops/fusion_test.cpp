// Gated weights, and products with a norm before them or an activation after.
#include <cmath>

#include "lib/core/activation.h"
#include "tests/support/any_format.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

constexpr qk_activation kSilu = QK_ACTIVATION_SILU;
constexpr qk_activation kOai = QK_ACTIVATION_SWIGLU_OAI;
constexpr qk_activation kLoneActivations[] = {kSilu, QK_ACTIVATION_GELU_TANH, QK_ACTIVATION_GELU,
                                              QK_ACTIVATION_RELU2};
constexpr qk_dtype kFloats[] = {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32};
constexpr int64_t kBatches[] = {1, 8, 20, 70};  // for every family of kernels

// Any call that these weights take, of m rows.
CallSpec random_call(int64_t m, bool gated, Random &random) {
  const auto any_type_or_none = [&] {
    return random.pick<qk_dtype>({0, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
  };
  const bool ragged = random.one_in(3);
  CallSpec call{.m = m,
                .x_type = kFloats[random.integer(0, 2)],
                .y_type = any_type_or_none(),
                .bias_type = any_type_or_none(),
                .addend = random.pick({Addend::kNone, Addend::kSeparate, Addend::kInPlace}),
                .x_gap = ragged ? 3 : 0,
                .y_gap = ragged ? 1 : 0,
                .x_shift = ragged ? 1 : 0,
                .y_shift = ragged ? 1 : 0,
                .own_workspace = random.one_in(2),
                .seed = random.bits(),
                .norm_gain_type = any_type_or_none()};
  if (gated) {
    call.activation = static_cast<qk_activation>(random.integer(kSilu, QK_ACTIVATION_RELU2));
    call.limit = random.pick({0.0, 0.0, 1.5});
  } else if (call.norm_gain_type == 0 || random.one_in(2)) {
    call.activation = kLoneActivations[random.integer(0, 3)];
  }
  // A codebook's sums are about 30, and a product of three of them would pass float16's range.
  call.y_type = call.activation == QK_ACTIVATION_RELU2 ? QK_FLOAT32 : call.y_type;
  return call;
}

HostMatrix gathered(qk_context *context, const qk_weights *weights, const HostMatrix &indices) {
  const DeviceMatrix on_device(context, indices);
  const DeviceMatrix y(context, blank_matrix(QK_FLOAT32, indices.columns, format_of(weights).k));
  auto args = sized<qk_gather_args>();
  args.index_type = indices.type;
  args.index_count = indices.columns;
  args.indices = on_device.data();
  args.y = y.data();
  ok(qk_gather_rows(weights, &args, nullptr));
  return y.download();
}

// Packs these rows of `plain` as gated weights.
qk_status pack_rows(qk_context *context, const PlainWeights &plain, const std::vector<Range> &rows,
                    OwnedWeights &weights) {
  PackCall call(plain);
  std::vector parts(rows.size(), call.part);
  for (size_t i = 0; i < rows.size(); ++i) {
    parts[i].first_row = rows[i].first;
    parts[i].row_count = rows[i].count;
  }
  call.args.parts = parts.data();
  call.args.part_count = static_cast<int32_t>(parts.size());
  call.args.flags = QK_WEIGHTS_GATED;
  qk_weights *made = nullptr;
  const qk_status status = qk_pack_weights(context, &call.args, nullptr, &made);
  weights.reset(made);
  return status;
}

TEST_CASE("activations follow their formulas over all floats, and keep a NaN", "[fusion]") {
  for (qk_activation kind = kSilu; kind <= QK_ACTIVATION_RELU2; ++kind) {
    const Activation ours{ActivationKind{kind}, kind == kOai ? 1.702F : 1, 7};
    const Fused theirs{.norm_gain = {}, .activation = kind, .limit = 7};
    double worst = 0;
    for (int step = -2500; step < 6400; ++step) {
      for (const float sign : {-1.0F, 1.0F}) {
        const float v = sign * std::exp2(static_cast<float>(step) / 50);
        const double error = activate(ours, v, -9) - activated(theirs, v, -9);
        worst = std::max(worst, std::isnan(error) ? INFINITY : std::abs(error / v));
      }
    }
    CAPTURE(kind);
    CHECK(worst < 1e-5);
    CHECK(std::isnan(activate(ours, NAN)));
    CHECK(std::isnan(activate(ours, NAN, 1)));
    CHECK(std::isnan(activate(ours, 1, NAN)));
  }
}

FORMAT_TEST("norms and activations are right in any call", "[fusion]") {
  Random random(static_cast<int>(format_id));
  const bool on_gpu = info_of(context).device_type == QK_DEVICE_CUDA;
  for (const ScaleMode mode : scale_modes_of(format_id)) {
    for (const bool gated : {false, true}) {
      const AnyShape shape{on_gpu ? 0 : 70, on_gpu ? 0 : 264, gated};
      const AnyWeights weights = random_weights(context, format_id, mode, random, shape);
      INFO(weights.description);
      for (const int64_t m : kBatches) {
        check_product(context, weights.packed.get(), weights.reference,
                      random_call(m, gated, random));
      }
    }
  }
}

FORMAT_TEST("gated weights dequantize and gather as others do", "[fusion]") {
  for (const ScaleMode mode : scale_modes_of(format_id)) {
    const auto make = [&](bool gated) {
      Random random(7);
      return random_weights(context, format_id, mode, random, {74, 264, gated}).packed;
    };
    const OwnedWeights gated = make(true);
    const HostMatrix values = dequantize(context, make(false).get());
    HostMatrix indices = blank_matrix(QK_INT32, 1, values.rows);
    indices.fill([](int64_t, int64_t i) { return static_cast<double>(i); });
    CHECK(dequantize(context, gated.get()) == values);
    CHECK(gathered(context, gated.get(), indices) == values);
  }
}

BACKEND_TEST("gated weights of every kind unpack, attach and multiply", "[fusion]") {
  std::vector<WeightsSpec> specs = varied_weights();
  specs.push_back({.n = 21, .codebook = QK_CODEBOOK_E8P12_RVQ3B});
  specs.push_back({.n = 600, .k = 640});  // several runs of inputs and of outputs
  Random random(1);
  for (WeightsSpec spec : specs) {
    spec.n *= 2;
    INFO(spec);
    PlainWeights plain = random_weights(spec);
    PlainWeights unpacked = unpack(pack(context, plain).get());
    plain.gated = unpacked.gated = true;
    const OwnedWeights weights = pack(context, plain);
    CHECK(unpack(weights.get()) == unpacked);

    const qk_weights_format format = format_of(weights.get());
    const Block block = block_of(weights.get());
    qk_weights *attached = nullptr;
    ok(qk_attach_weights_as(context, &format, block.data, block.size, 0, nullptr, &attached));
    const OwnedWeights owner(attached);
    for (const int64_t m : {2, 33}) {
      const CallSpec call = random_call(m, true, random);
      check_product(context, attached, plain, call);
      CHECK(plan_of(attached, Product(context, attached, call).args).workspace_size <=
            sizes_for(context, format, m).workspace_size);
    }
  }
}

BACKEND_TEST("the gate and up may each be any number of shards", "[fusion]") {
  const PlainWeights plain = random_weights({.n = 200, .zeros = Zeros::kInteger});
  const HostMatrix values = dequantize(context, pack(context, plain).get());
  OwnedWeights weights;
  for (const std::vector<Range> &rows : std::vector<std::vector<Range>>{
           {{25, 50}, {125, 50}}, {{25, 7}, {32, 43}, {125, 33}, {158, 17}}}) {
    ok(pack_rows(context, plain, rows, weights));
    const HostMatrix both = dequantize(context, weights.get());
    CHECK(cropped(both, {0, 50}, {0, 256}) == cropped(values, {25, 50}, {0, 256}));
    CHECK(cropped(both, {50, 50}, {0, 256}) == cropped(values, {125, 50}, {0, 256}));
  }
  CHECK_THAT(pack_rows(context, plain, {{0, 64}, {64, 32}}, weights),
             Refused({"96 rows", "parts[0] has 64", "gate"}));
}

BACKEND_TEST("every activation is right, with its options", "[fusion]") {
  std::vector<CallSpec> lone;
  for (const qk_activation activation : kLoneActivations) {
    lone.push_back({.x_type = QK_FLOAT32, .bias_type = QK_FLOAT32, .activation = activation});
  }
  std::vector<CallSpec> gated = lone;
  gated.push_back({.x_type = QK_FLOAT32, .activation = kSilu, .limit = 2});
  gated.push_back({.x_type = QK_FLOAT32, .activation = kOai});
  gated.push_back({.x_type = QK_FLOAT32, .activation = kOai, .alpha = 0.5, .limit = INFINITY});
  check_products(context, {.magnitude = 0.5}, lone);
  check_products(context, {.magnitude = 0.5, .gated = true}, gated);
}

BACKEND_TEST("the norm is right for any finite x", "[fusion]") {
  const PlainWeights plain = random_weights({.k = 1000});
  const OwnedWeights weights = pack(context, plain);
  for (const qk_dtype type : kFloats) {
    const double top = type == QK_FLOAT16 ? 65504 : 3.3e38;
    const HostMatrix usual = random_matrix(type, 1, plain.k(), 1);
    const std::function<double(int64_t)> rows[] = {
        [&](int64_t column) { return usual.at(0, column) < 0 ? -top : top; },
        [&](int64_t column) { return usual.at(0, column) * top / 3; },
        [&](int64_t column) { return column == 999 ? top : usual.at(0, column) * top * 1e-6; },
        [&](int64_t column) { return usual.at(0, column) * 3e-3; },  // where eps counts
        [&](int64_t column) { return usual.at(0, column) * 1e-6; },  // subnormal in float16
        [](int64_t) { return 0.0; }};
    for (const int64_t m : kBatches) {
      for (size_t first = 0; first < std::size(rows); first += m) {
        const CallSpec call{.m = m, .x_type = type, .y_type = QK_FLOAT32, .norm_gain_type = type};
        HostMatrix x = blank_matrix(type, m, plain.k());
        x.fill([&](int64_t i, int64_t j) { return rows[(first + i) % std::size(rows)](j); });
        const Product product(context, weights.get(), call, x);
        INFO(call << ", from row " << first);
        product.enqueue();
        CHECK(product.fault(plain) == "");
      }
    }
  }
}

BACKEND_TEST("the gate and up are not rounded before the activation", "[fusion]") {
  // Row 0 sums to 256 * 64 * 7, beyond float16, and row 1 to 2^-10 * 64.
  PlainWeights plain = weights_from_steps(2, 256, 4, 1, [](int64_t row, int64_t column) {
    return row == 0 ? 7 : (column == 0 ? 1 : 0);
  });
  plain.scales.set(1, 0, 0x1p-10);
  plain.gated = true;
  const OwnedWeights weights = pack(context, plain);
  for (const int64_t m : kBatches) {
    const Product product(context, weights.get(), {.m = m, .activation = kSilu},
                          constant_matrix(QK_FLOAT16, m, 256, 64));
    CHECK(product.run() == constant_matrix(QK_FLOAT16, m, 1, 7168));
  }
}

BACKEND_TEST("a NaN or an infinity passes through a norm and a clamp to its own row", "[fusion]") {
  const OwnedWeights weights = pack(context, random_weights({.gated = true}));
  for (const int64_t m : {2, 8, 20, 70}) {
    for (const double bad : {NAN, INFINITY}) {
      const CallSpec call{.m = m, .norm_gain_type = QK_FLOAT16, .activation = kOai};
      HostMatrix x = random_matrix(QK_FLOAT16, m, 256, 1);
      x.set(1, 200, bad);
      const HostMatrix y = Product(context, weights.get(), call, x).run();
      int64_t misplaced = 0;
      for (int64_t i = 0; i < y.rows * y.columns; ++i) {
        misplaced += std::isnan(y.at(i / y.columns, i % y.columns)) != (i / y.columns == 1) ? 1 : 0;
      }
      CAPTURE(m, bad);
      CHECK(misplaced == 0);
    }
  }
}

BACKEND_TEST("a fused call with more rows than its workspace holds is right", "[fusion][heavy]") {
  check_product(context, {.n = 1 << 15, .k = 16, .group_size = 16, .gated = true},
                {.m = 200,
                 .addend = Addend::kInPlace,
                 .own_workspace = true,
                 .norm_gain_type = QK_FLOAT16,
                 .activation = kSilu});
}

// h += down(activation(gate_up(norm(h)))), where the gain is h's own first row. So every operand
// but the weights is written by one of the two calls before.
BACKEND_TEST("a long chain of fused calls gives the bits of calls that wait", "[fusion][chain]") {
  constexpr int64_t kWidth = 256;
  const int calls = info_of(context).device_type == QK_DEVICE_CUDA && !is_brief() ? 200 : 6;
  const OwnedWeights gate_up = pack(context, random_weights({.n = 2 * kWidth, .gated = true}));
  const OwnedWeights down = pack(context, random_weights({.n = kWidth, .seed = 2}));
  const OwnedStream stream = create_stream(context);
  for (const int64_t m : {1, 4, 8, 16, 40, 200}) {
    Product first(context, gate_up.get(),
                  {.m = m, .norm_gain_type = QK_FLOAT16, .activation = kSilu, .limit = 1});
    Product second(context, down.get(), {.m = m, .addend = Addend::kInPlace});
    first.args.x = first.args.norm_gain = second.y.data();
    second.args.x = first.y.data();
    const auto run = [&](bool waits) {
      first.reset();
      second.reset();
      for (int call = 0; call < calls; ++call) {
        (call % 2 == 0 ? first : second).enqueue(stream.get());
        if (waits || call == calls - 1) {
          ok(qk_synchronize(context, stream.get()));
        }
      }
      return second.y.download();
    };
    const HostMatrix waited = run(true);
    CAPTURE(m);
    CHECK(std::isfinite(waited.at(m - 1, 0)));
    CHECK(waited != second.y.initial());
    CHECK(run(false) == waited);
  }
}

BACKEND_TEST("what gated weights cannot do is refused by name", "[fusion][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({.gated = true}));
  const Product product(context, weights.get(), {.activation = kOai});
  const auto gemm_with = [&](auto field, auto value) {
    qk_gemm_args args = product.args;
    args.*field = value;
    return qk_gemm(weights.get(), &args, nullptr);
  };
  CHECK_THAT(gemm_with(&qk_gemm_args::activation, 0), Refused({"no activation", "gated"}));
  CHECK_THAT(gemm_with(&qk_gemm_args::flags, QK_GEMM_TRANSPOSED),
             Refused({"gated", "transposed"}, QK_UNSUPPORTED));
  CHECK_THAT(gemm_with(&qk_gemm_args::y_stride, 23), Refused({"y_stride is 23", "24"}));
  CHECK_THAT(gemm_with(&qk_gemm_args::limit, -1), Refused({"limit is -1"}));
  CHECK_THAT(gemm_with(&qk_gemm_args::limit, NAN), Refused({"limit is nan"}));
  CHECK_THAT(gemm_with(&qk_gemm_args::alpha, INFINITY), Refused({"alpha is inf"}));
  CHECK_THAT(
      qk_gemm_w4a16(weights.get(), QK_FLOAT16, 8, product.args.x, nullptr, product.args.y, nullptr),
      Refused({"no activation", "gated"}));
  CHECK(product.y.download() == product.y.initial());

  const HostMatrix floats = random_matrix(QK_FLOAT32, 16, 16, 1);
  const qk_tensor tensor = floats.tensor();
  auto layer = sized<qk_quantize_args>();
  layer.weight = &tensor;
  layer.codebook = QK_CODEBOOK_E8P12;
  layer.flags = QK_WEIGHTS_GATED;
  qk_weights *made = nullptr;
  CHECK_THAT(qk_quantize_weights(context, &layer, nullptr, &made),
             Refused({"QuIP#", "gated"}, QK_UNSUPPORTED));
}

}  // namespace
}  // namespace qk::test
