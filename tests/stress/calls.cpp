#include "tests/stress/calls.h"

#include "lib/core/error.h"
#include "tests/support/any_format.h"
#include "tests/support/quip_layer.h"

namespace qk::test {
namespace {

constexpr int64_t kOutputs = 192;
constexpr int64_t kInputs = 640;
constexpr AnyShape kShape{kOutputs, kInputs};

// Enqueues `function` with a copy of `args` that has another y.
template <typename Args, typename Function>
auto with_any_y(const Args &args, Function function) {
  return [args, function](void *y, qk_stream stream) {
    Args redirected = args;
    redirected.y = y;
    return function(&redirected, stream);
  };
}

}  // namespace

MixedCalls::MixedCalls(qk_context *context, const std::vector<int64_t> &batch_sizes)
    : context_(context), batch_sizes_(batch_sizes) {
  std::vector<WeightsSpec> specs = {
      {.bits = 2, .group_size = 64, .zeros = Zeros::kInteger},
      {.bits = 3, .group_size = 32, .scale_type = QK_FLOAT32, .zeros = Zeros::kFloat},
      {.bits = 4},
      {.bits = 4, .zeros = Zeros::kInteger, .g_idx = GroupIndex::kShuffled},
      {.bits = 8, .group_size = QK_PER_CHANNEL, .scale_type = QK_BFLOAT16}};
  for (const qk_codebook codebook : kEveryCodebook) {
    specs.push_back({.codebook = codebook});
    add_weights(concat("layer with codebook ", codebook),
                QuipLayer(kOutputs, kInputs, codebook).pack(context));
  }
  for (WeightsSpec &spec : specs) {
    spec.n = kOutputs;
    spec.k = kInputs;
    add_weights(concat(spec), pack(context, random_weights(spec)));
  }
  Random random(1);
  for (const char *name : {"e4m3", "e2m1", "nf4"}) {
    AnyWeights floats =
        random_weights(context, format_named(name), ScaleMode::kGeneral, random, kShape);
    add_weights(floats.description, std::move(floats.packed));
  }
  for (const qk_ggml_type type : {QK_GGML_Q4_K, QK_GGML_Q6_K}) {
    AnyWeights blocks = gguf_weights(context, type, random, kShape);
    add_weights(blocks.description, std::move(blocks.packed));
  }
  add_fused_products();
  add_products_that_may_round_x();
  add_experts("gated experts", {.biases = true});
  add_experts(
      "experts with activation order",
      {.matrices = {.bits = 8, .group_size = 32, .g_idx = GroupIndex::kShuffled}, .gated = false});
  add_transform(4096, 1);
  add_transform(int64_t{172} * 32, 3);
  add_tables();
}

void MixedCalls::add_weights(const std::string &name, OwnedWeights weights) {
  const qk_weights *handle = weights_.emplace_back(std::move(weights)).get();
  Random random(weights_.size());
  for (const int64_t m : batch_sizes_) {
    for (const bool transposed : {false, true}) {
      add_product(name, handle,
                  {.m = m,
                   .transposed = transposed,
                   .x_type = random.pick<qk_dtype>({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                   .bias_type = random.pick<qk_dtype>({0, QK_FLOAT16}),
                   .addend = random.pick({Addend::kNone, Addend::kSeparate}),
                   .x_shift = random.one_in(4) ? 1 : 0,
                   .seed = random.bits()});
    }
  }
  const qk_weights_format format = format_of(handle);
  if (format.has_transforms == 0) {
    add_gathering(name, handle);
  }
  const HostMatrix values = blank_matrix(QK_FLOAT16, format.n, format.k);
  calls_.push_back({"dequantizing " + name, std::ssize(values.bytes),
                    [handle, shape = values.tensor()](void *y, qk_stream stream) {
                      qk_tensor out = shape;
                      out.data = y;
                      return qk_dequantize(handle, &out, stream);
                    }});
}

void MixedCalls::add_product(const std::string &name, const qk_weights *weights,
                             const CallSpec &spec) {
  const Product &product = products_.emplace_back(context_, weights, spec);
  calls_.push_back({concat(name, "; ", spec), std::ssize(product.y.initial().bytes),
                    with_any_y(product.args, std::bind_front(qk_gemm, weights))});
}

void MixedCalls::add_gathering(const std::string &name, const qk_weights *weights) {
  HostMatrix rows = blank_matrix(QK_INT32, 1, 7);
  rows.fill([](int64_t, int64_t i) { return static_cast<double>(i * 77 % kOutputs); });
  auto args = sized<qk_gather_args>();
  args.index_type = rows.type;
  args.index_count = rows.columns;
  args.indices = inputs_.emplace_back(context_, rows).data();
  calls_.push_back({"gathering from " + name,
                    rows.columns * format_of(weights).k * element_bytes(QK_FLOAT32),
                    with_any_y(args, std::bind_front(qk_gather_rows, weights))});
}

void MixedCalls::add_fused_products() {
  for (const bool gated : {false, true}) {
    const WeightsSpec spec{.n = kOutputs, .k = kInputs, .gated = gated};
    const qk_weights *weights = weights_.emplace_back(pack(context_, random_weights(spec))).get();
    for (const int64_t m : batch_sizes_) {
      add_product(concat(spec), weights,
                  {.m = m,
                   .x_type = gated ? QK_BFLOAT16 : QK_FLOAT16,
                   .addend = gated ? Addend::kNone : Addend::kSeparate,
                   .norm_gain_type = QK_FLOAT16,
                   .activation = gated ? QK_ACTIVATION_SILU : QK_ACTIVATION_GELU});
    }
  }
}

// A GPU rounds x only where it has many rows, and a CPU at any m.
void MixedCalls::add_products_that_may_round_x() {
  const int64_t m = info_of(context_).device_type == QK_DEVICE_CUDA ? 1024 : 8;
  for (WeightsSpec spec : {WeightsSpec{.bits = 4},
                           {.bits = 8, .group_size = QK_PER_CHANNEL},
                           {.bits = 8, .code_type = QK_CODES_E4M3, .in_blocks = true}}) {
    spec.n = kOutputs;
    spec.k = kInputs;
    const qk_weights *weights = weights_.emplace_back(pack(context_, random_weights(spec))).get();
    for (const qk_x_precision precision : {QK_X_PRECISION_FP8, QK_X_PRECISION_INT8}) {
      add_product(concat(spec), weights, {.m = m, .x_precision = precision});
    }
  }
}

void MixedCalls::add_experts(const std::string &name, const ExpertsSpec &spec) {
  const qk_experts *experts = experts_.emplace_back(PlainExperts(spec).pack(context_)).get();
  for (const int64_t tokens : batch_sizes_) {
    Moe &moe = mixtures_.emplace_back(context_, experts, MoeSpec{.tokens = tokens, .addend = true});
    moe.args.workspace = nullptr;  // which threads could not share
    moe.args.workspace_size = 0;
    calls_.push_back({concat(name, "; ", tokens, " tokens"), std::ssize(moe.y.initial().bytes),
                      with_any_y(moe.args, std::bind_front(qk_moe, experts))});
  }
}

void MixedCalls::add_transform(int64_t length, int64_t m) {
  const DeviceMatrix &x = inputs_.emplace_back(context_, random_matrix(QK_FLOAT16, m, length, 1));
  auto args = sized<qk_hadamard_args>();
  args.x_type = QK_FLOAT16;
  args.m = m;
  args.length = length;
  args.x = x.data();
  calls_.push_back({concat("transform of ", length), std::ssize(x.initial().bytes),
                    with_any_y(args, std::bind_front(qk_hadamard, context_))});
}

void MixedCalls::add_tables() {
  const Table &fused = tables_.emplace_back(context_, TableSpec{.rows = 300});
  const Table &pruned = tables_.emplace_back(
      context_, TableSpec{.dim = 40, .bits = 8, .layout = QK_ROWS_TBE, .pruned = true});
  for (const Features &features : {Features{&fused}, Features{&fused, &pruned}}) {
    add_bags("short bags", features, random_batch(features, {3, 0, 20, 1, 7, 40}));
    add_bags("long bags", features, random_batch(features, {2, 1500, 700, 9}));
    Batch lookups = random_batch(features, std::vector<int64_t>(32, 1));
    lookups.pass_offsets = false;
    add_bags("lookups", features, lookups);
  }
  const HostMatrix values = blank_matrix(QK_FLOAT32, fused.spec.rows, fused.spec.dim);
  calls_.push_back({"dequantizing a table", std::ssize(values.bytes),
                    [&fused, shape = values.tensor()](void *y, qk_stream stream) {
                      qk_tensor out = shape;
                      out.data = y;
                      return qk_dequantize_embedding(fused.handle.get(), &out, stream);
                    }});
}

void MixedCalls::add_bags(const std::string &name, const Features &features, const Batch &batch) {
  const BagCall &call = bags_.emplace_back(context_, features, batch);
  calls_.push_back({concat(name, " of ", features.size(), " features"),
                    std::ssize(call.y.initial().bytes), with_any_y(call.args, qk_embedding_bag)});
}

Bytes result_of(qk_context *context, const MixedCall &call) {
  const DeviceBuffer y(context, call.y_bytes);
  ok(call.enqueue(y.data(), nullptr));
  return y.download();
}

}  // namespace qk::test
