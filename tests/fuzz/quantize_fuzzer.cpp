// qk_quantize_weights, to integers and to codebooks, and qk_query_sizes.

#include "tests/fuzz/checks.h"

namespace qk::fuzz {
namespace {

void query_sizes(Arena &arena, qk_weights_format format) {
  Choices &choices = arena.choices;
  format.struct_size = choices.sized<qk_weights_format>().struct_size;
  for (int64_t *field : {&format.n, &format.k, &format.group_size, &format.groups}) {
    *field = choices.number(*field);
  }
  for (int32_t *field : {&format.bits, &format.scale_type, &format.zero_type, &format.offset_type,
                         &format.codebook, &format.has_transforms}) {
    *field = choices.number(*field);
  }
  const int64_t max_m = choices.number(choices.among<int64_t>({0, 1, 300, INT32_MAX}));
  qk_sizes *sizes = arena.place(choices.sized<qk_sizes>(), true);
  if (!accepted(arena, "qk_query_sizes",
                qk_query_sizes(context(), arena.place(format), max_m, sizes)) ||
      sizes->struct_size < sizeof *sizes) {
    return;
  }
  expect(256 % sizes->alignment == 0, "the alignment divides 256");
  expect(sizes->block_size > format.n * format.k / 4, "a block has room for its codes");
  const int64_t limit = std::max(format.n, format.k) <= 1 << 23 ? 322 << 20 : INT64_MAX;
  expect(sizes->workspace_size >= 0 && sizes->workspace_size <= limit,
         "a workspace is within its stated limit");
}

qk_weights_format choose_format(Choices &choices) {
  auto format = test::sized<qk_weights_format>();
  if (choices.between(0, 7) == 7) {
    format.codebook = static_cast<qk_codebook>(choices.between(1, 3));
    format.has_transforms = 1;
    format.n = choices.among({1, 4, 12});
    format.k = choices.among({8, 24});
    return format;
  }
  format.bits = choices.among({2, 3, 4, 8});
  format.n = choices.between(1, 20);
  format.k = choices.between(1, 150);
  format.group_size = choices.among<int64_t>({QK_PER_CHANNEL, 16, 128, choices.between(1, 100)});
  format.scale_type = choices.float_type();
  format.zero_type = choices.coin() ? QK_UINT8 : 0;
  return format;
}

// Zero is always within reach of the codes, so rounding never does worse than that.
void expect_closer_than_zero(const qk_tensor &weight, const qk_weights *weights) {
  const std::vector<double> given = values_of(weight);
  const std::vector<float> rounded = dequantize(weights);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    error += (rounded.at(i) - given[i]) * (rounded[i] - given[i]);
    norm += given[i] * given[i];
  }
  expect(error <= norm * 1.001, "quantized weights are closer to their floats than zero is");
}

}  // namespace

void fuzz(Arena &arena) {
  Choices &choices = arena.choices;
  const qk_weights_format format = choose_format(choices);
  query_sizes(arena, format);

  const double size = choices.among({1.0, 0.0, 1e-6, 1000.0});
  const double mean = choices.among({0.0, 3.0});
  const qk_tensor weight = arena.input(nullptr, choices.float_type(), {format.n, format.k},
                                       [&](int64_t) { return size * (mean + choices.noise()); });
  auto args = choices.sized<qk_quantize_args>();
  args.weight = arena.place(weight);
  args.bits = choices.number(format.bits);
  args.group_size = choices.number(format.group_size);
  args.asymmetric = choices.number<int32_t>(format.zero_type != 0);
  args.scale_type = choices.number(format.scale_type);
  args.codebook = choices.number(format.codebook);
  args.seed = choices.number<uint32_t>(format.codebook == 0 ? 0 : choices.between(0, 255));
  offer_block(arena, args, test::sizes_for(context(), format, 0).block_size);
  qk_weights *weights = nullptr;
  if (accepted(arena, "qk_quantize_weights",
               qk_quantize_weights(context(), arena.place(args), nullptr, &weights))) {
    const test::OwnedWeights owner(weights);
    expect_closer_than_zero(weight, weights);
    expect_sound(arena, weights);
  }
}

}  // namespace qk::fuzz
