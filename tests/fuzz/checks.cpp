#include "tests/fuzz/checks.h"

#include <cmath>
#include <iostream>

namespace qk::fuzz {

void report_broken(std::string_view promise) {
  std::cerr << "Broken: " << promise << "\nThe last error was: " << qk_last_error() << '\n';
  std::abort();
}

qk_context *context() {
  static const test::OwnedContext shared = [] {
    auto options = test::sized<qk_context_options>();
    options.device_type = QK_DEVICE_CPU;
    options.cpu_threads = 1;
    qk_context *made = nullptr;
    test::ok(qk_create(&options, &made));
    return test::OwnedContext(made);
  }();
  return shared.get();
}

bool accepted(Arena &arena, std::string_view call, qk_status status) {
  const bool spoilt = arena.choices.take_spoilt();
  arena.expect_intact(status == QK_OK || status == QK_BAD_INDEX);
  if (status == QK_OK) {
    return true;
  }
  expect(spoilt, "valid arguments are accepted");
  expect(status == QK_INVALID_ARGUMENT || status == QK_UNSUPPORTED || status == QK_BAD_INDEX,
         "a refusal blames the arguments");
  const std::string_view message = qk_last_error();
  expect(message.starts_with(call) && message.size() > call.size() + 8,
         "a refusal names the call and gives a reason");
  return false;
}

void expect_finite(const qk_tensor &output) {
  expect(std::ranges::all_of(values_of(output), [](double value) { return std::isfinite(value); }),
         "every element of an output is written, and finite");
}

bool same_values(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(
      a, b, [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

std::vector<float> dequantize(const qk_weights *weights) {
  const qk_weights_format format = test::format_of(weights);
  std::vector<float> values(format.n * format.k);
  const qk_tensor out{sizeof out, QK_FLOAT32, nullptr, values.data(), 2, {format.n, format.k}, {}};
  test::ok(qk_dequantize(weights, &out, nullptr));
  return values;
}

std::vector<qk_tensor> unpacked_outputs(Arena &arena, const qk_weights_format &format) {
  const auto [n, k] = std::pair(format.n, format.k);
  std::vector<qk_tensor> tensors;
  const auto add = [&](const char *name, qk_dtype type, const Shape &shape) {
    if (type != 0) {
      tensors.push_back(arena.output(name, type, shape));
    }
  };
  if (format.layout == QK_LAYOUT_QUIP) {
    const qk_dtype floats = format.has_transforms == 1 ? QK_FLOAT32 : 0;
    add("codes", QK_INT32, {n, k / 8});
    add("SU", floats, {k});
    add("SV", floats, {n});
    add("fuse_scales", floats, {n});
  } else if (format.layout == QK_LAYOUT_GGUF) {
    add("weight", QK_UINT8, {n, format.row_size});
  } else {
    add("codes", QK_UINT8, {n, k});
    add("scales", format.scale_type, {n, format.groups});
    add("zeros", format.zero_type, {n, format.groups});
    add("offsets", format.offset_type, {n, format.groups});
    add("row_factors", format.has_row_factors == 1 ? QK_FLOAT32 : 0, {n, 1});
    add("g_idx", format.group_size == 0 ? QK_INT32 : 0, {k});
  }
  return tensors;
}

void offer_memory(Arena &arena, int64_t bytes, void *&memory, int64_t &size) {
  Choices &choices = arena.choices;
  if (choices.among({false, false, true})) {
    size = choices.spoils() ? choices.among({bytes - 1, choices.between(-1, 63) * 64}) : bytes;
    const int64_t lead = choices.spoils() ? choices.between(1, 255) : 0;
    memory = static_cast<char *>(arena.allocate(lead + std::abs(size), true)) + lead;
  }
}

void expect_sound(Arena &arena, const qk_weights *weights) {
  arena.choices.may_spoil = false;
  const qk_weights_format format = test::format_of(weights);
  const int64_t bound = test::sizes_for(context(), format, 1).block_size;
  expect(test::block_of(weights).size <= bound, "a block is within the bound of qk_query_sizes");

  const std::vector<qk_tensor> tensors = unpacked_outputs(arena, format);
  auto part = test::sized<qk_part>();
  part.tensors = arena.place(tensors);
  part.tensor_count = static_cast<int32_t>(tensors.size());
  accepted(arena, "qk_unpack_weights",
           qk_unpack_weights(weights, part.tensors, part.tensor_count, nullptr));

  auto args = test::sized<qk_pack_args>();
  args.layout = format.layout;
  args.parts = &part;
  args.part_count = 1;
  args.bits = format.bits;
  args.group_size = format.group_size;
  args.codebook = format.codebook;
  args.residual_scale = format.residual_scale;
  args.ggml_type = format.ggml_type;
  args.code_type = format.layout == QK_LAYOUT_PLAIN ? format.code_type : 0;
  args.flags = format.flags;
  offer_block(arena, args, bound);
  qk_weights *again = nullptr;
  accepted(arena, "qk_pack_weights", qk_pack_weights(context(), &args, nullptr, &again));
  const test::OwnedWeights owner(again);
  const qk_weights_format format_again = test::format_of(again);
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its one double is a copy
  expect(std::memcmp(&format, &format_again, sizeof format) == 0,
         "unpacked weights pack to the same format");
  expect(same_values(dequantize(weights), dequantize(again)),
         "unpacked weights pack to the same values");
}

}  // namespace qk::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  qk::fuzz::Choices choices(data, size);
  qk::fuzz::Arena arena(choices);
  qk::fuzz::fuzz(arena);
  return 0;
}
