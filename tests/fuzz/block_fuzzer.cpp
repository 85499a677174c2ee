// The calls that take weights apart: attaching their block, unpacking, dequantizing and gathering.

#include <cmath>

#include "lib/ops/weights/block.h"
#include "tests/fuzz/checks.h"
#include "tests/fuzz/layouts.h"

namespace qk::fuzz {
namespace {

void attach_copy(Arena &arena, const qk_weights *weights) {
  Choices &choices = arena.choices;
  const test::Block block = test::block_of(weights);
  const auto *first = static_cast<const uint8_t *>(block.data);
  std::vector<uint8_t> bytes(first, first + block.size);
  const int64_t harm = choices.between(0, 7);
  int64_t lead = 0;
  if (harm == 1) {
    bytes[choices.between(0, sizeof(BlockHeader) - 1)] ^= choices.between(1, 255);
  } else if (harm == 2) {
    bytes.resize(choices.coin() ? choices.between(0, 255) : block.size - choices.between(1, 255));
  } else if (harm == 3) {
    lead = choices.between(1, 255);
  }
  auto *copy = static_cast<uint8_t *>(arena.allocate(lead + std::ssize(bytes), true)) + lead;
  std::ranges::copy(bytes, copy);
  arena.expect_intact(true);

  const bool harmed = harm >= 1 && harm <= 3;
  choices.note_spoilt(harmed);
  const int64_t size = choices.spoils() ? choices.among<int64_t>({-1, INT64_MIN}) : bytes.size();
  const uint64_t flags = choices.number(choices.between(0, QK_BLOCK_EARLY_READS));
  qk_weights *attached = nullptr;
  if (accepted(arena, "qk_attach_weights",
               qk_attach_weights(context(), copy, size, flags, nullptr, &attached))) {
    const test::OwnedWeights owner(attached);
    expect(!harmed, "a block that is cut, misplaced or has a damaged header is refused");
    expect(same_values(dequantize(attached), dequantize(weights)), "a copy has the same values");
  }
}

void attach_by_format(const qk_weights *weights) {
  const test::Block block = test::block_of(weights);
  const qk_weights_format format = test::format_of(weights);
  qk_weights *attached = nullptr;
  test::ok(qk_attach_weights_as(context(), &format, block.data, block.size, 0, nullptr, &attached));
  const test::OwnedWeights owner(attached);
  expect(same_values(dequantize(attached), dequantize(weights)), "a format describes its block");
}

void unpack_some(Arena &arena, const qk_weights *weights) {
  Choices &choices = arena.choices;
  qk_weights_format format = test::format_of(weights);
  if (choices.spoils()) {  // asks for tensors that the weights may not have
    format.zero_type = QK_UINT8;
    format.offset_type = QK_FLOAT32;
    format.has_transforms = 1;
  }
  std::vector<qk_tensor> tensors = unpacked_outputs(arena, format);
  tensors.erase(tensors.begin(), tensors.begin() + choices.between(0, std::ssize(tensors) - 1));
  const auto count = static_cast<int32_t>(tensors.size());
  if (accepted(arena, "qk_unpack_weights",
               qk_unpack_weights(weights, arena.place(tensors), count, nullptr))) {
    std::ranges::for_each(tensors, expect_finite);
  }
}

void dequantize_anywhere(Arena &arena, const qk_weights *weights) {
  const qk_weights_format format = test::format_of(weights);
  const qk_tensor out = arena.output(nullptr, arena.choices.float_type(), {format.n, format.k});
  if (accepted(arena, "qk_dequantize", qk_dequantize(weights, arena.place(out), nullptr))) {
    const auto is_close = [](double value, float exact) {
      return std::abs(value - exact) <= std::abs(exact) / 256 + 1e-7;
    };
    expect(std::ranges::equal(values_of(out), dequantize(weights), is_close),
           "strides and types change dequantized values only by rounding");
  }
}

void gather_some(Arena &arena, const qk_weights *weights) {
  Choices &choices = arena.choices;
  const qk_weights_format format = test::format_of(weights);
  if (format.has_transforms != 0) {
    return;
  }
  std::vector<int64_t> rows(choices.between(1, 5));
  std::ranges::generate(rows, [&] { return choices.between(-1, format.n); });
  const int64_t y_bytes = std::ssize(rows) * format.k * int64_t{sizeof(float)};
  auto args = test::sized<qk_gather_args>();
  args.index_type = QK_INT64;
  args.index_count = std::ssize(rows);
  args.indices = rows.data();
  args.y = arena.allocate(y_bytes, true);
  const bool all_good =
      std::ranges::all_of(rows, [&](int64_t row) { return row >= 0 && row < format.n; });
  expect(qk_gather_rows(weights, &args, nullptr) == (all_good ? QK_OK : QK_BAD_INDEX),
         "just the bad indices are reported");
  arena.expect_intact(true);

  const std::vector<float> all = dequantize(weights);
  const std::vector<float> zeros(format.k);
  const auto *y = static_cast<const float *>(args.y);
  for (const int64_t row : rows) {
    const float *expected = row >= 0 && row < format.n ? &all[row * format.k] : zeros.data();
    expect(same_values({y, zeros.size()}, {expected, zeros.size()}),
           "a gathered row is the dequantized one, or zeros");
    y += format.k;
  }
}

}  // namespace

void fuzz(Arena &arena) {
  const test::OwnedWeights weights = choose_weights(arena);
  attach_copy(arena, weights.get());
  attach_by_format(weights.get());
  unpack_some(arena, weights.get());
  dequantize_anywhere(arena, weights.get());
  gather_some(arena, weights.get());
}

}  // namespace qk::fuzz
