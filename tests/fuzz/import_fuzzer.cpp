// qk_pack_weights, with every layout, any strides, parts and shards.

#include <cmath>

#include "tests/fuzz/checks.h"
#include "tests/fuzz/layouts.h"

namespace qk::fuzz {
namespace {

constexpr int64_t kAmpleBlockBytes = 1 << 19;

void spoil_names(Choices &choices, std::vector<qk_tensor> &tensors) {
  if (!choices.spoils()) {
    return;
  }
  const auto victim = tensors.begin() + choices.between(0, std::ssize(tensors) - 1);
  if (choices.coin()) {
    tensors.erase(victim);
  } else {
    victim->name = choices.among<const char *>({nullptr, "", "%s%n", "bias", "codes", "g_idx", "SU",
                                                "zeros", "offsets", tensors.front().name});
  }
}

void spoil_params(Choices &choices, qk_pack_args &args) {
  args.layout = choices.number(args.layout);
  args.bits = choices.number(args.bits);
  args.group_size = choices.number(args.group_size);
  args.group_rows = choices.number(args.group_rows);
  args.ggml_type = choices.number(args.ggml_type);
  args.code_type = choices.number(args.code_type);
  args.zero_rule = choices.number(args.zero_rule);
  args.codebook = choices.number(args.codebook);
  if (choices.spoils()) {
    args.residual_scale = choices.among<double>({NAN, INFINITY, -1, 1e-300, 0x1p-10, 0x1p10});
  }
}

std::pair<int64_t, int64_t> choose_range(Choices &choices, int64_t size, int64_t multiple) {
  if (choices.coin()) {
    return {0, size};
  }
  const int64_t first = choices.between(0, size / multiple - 1) * multiple;
  return {first, choices.between(1, (size - first) / multiple) * multiple};
}

// The part's rows of `values` are those of its matrix, when that is packed whole and dense.
// Returns how many rows it has, or 0 if what was spoilt lies outside it.
int64_t expect_same_as_whole(Arena &arena, qk_pack_args args, const qk_part &part,
                             StoredMatrix matrix, std::span<const float> values, int64_t k) {
  for (qk_tensor &tensor : matrix.tensors) {
    tensor = arena.dense_copy(tensor);
  }
  qk_part whole = whole_part(arena, matrix);
  whole.row_count = part.row_count == 0 ? 0 : part.first_row + part.row_count;
  args.parts = arena.place(whole);
  args.part_count = 1;
  args.block = nullptr;
  args.block_size = 0;
  qk_weights *weights = nullptr;
  if (qk_pack_weights(context(), arena.place(args), nullptr, &weights) != QK_OK) {
    const std::string_view error = qk_last_error();
    expect(error.find("codes[") != std::string_view::npos ||
               error.find("a NaN in e4m3") != std::string_view::npos,
           "only a bad code is overlooked outside a shard");
    return 0;
  }
  const test::OwnedWeights owner(weights);
  const qk_weights_format format = test::format_of(weights);
  const std::vector<float> expected = dequantize(weights);
  for (int64_t row = part.first_row; row < format.n; ++row) {
    expect(same_values(values.subspan((row - part.first_row) * k, k),
                       std::span(expected).subspan(row * format.k + part.first_column, k)),
           "strides, shards and stacking change no value");
  }
  return format.n - part.first_row;
}

}  // namespace

void fuzz(Arena &arena) {
  Choices &choices = arena.choices;
  const Scheme scheme = choose_scheme(choices);
  const bool has_codebook = scheme.args.codebook != 0;
  const auto columns = choose_range(choices, scheme.k, has_codebook ? 8 : 1);
  std::vector<StoredMatrix> matrices(scheme.is_whole_layer ? 1 : choices.among({1, 1, 2, 3}));
  std::vector<qk_part> parts;
  for (StoredMatrix &matrix : matrices) {
    matrix = choose_matrix(arena, scheme);
    spoil_names(choices, matrix.tensors);
    qk_part part = whole_part(arena, matrix);
    if (!scheme.is_whole_layer || choices.spoils()) {
      const auto rows = choose_range(choices, matrix.n, 1);
      part.first_row = choices.number(rows.first);
      part.row_count = choices.number(rows.second);
      part.first_column = choices.number(columns.first);
      part.column_count = choices.number(columns.second);
    }
    parts.push_back(as_read(part));
  }

  qk_pack_args args = scheme.args;
  args.parts = arena.place(parts);
  args.part_count = choices.spoils() ? choices.among({0, -1, INT32_MIN}) : std::ssize(parts);
  spoil_params(choices, args);
  offer_block(arena, args, kAmpleBlockBytes);
  qk_weights *weights = nullptr;
  if (!accepted(arena, "qk_pack_weights",
                qk_pack_weights(context(), arena.place(args), nullptr, &weights))) {
    return;
  }
  const test::OwnedWeights owner(weights);
  expect_sound(arena, weights);

  const std::vector<float> values = dequantize(weights);
  const int64_t k = test::format_of(weights).k;
  std::span<const float> rest = values;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t rows = expect_same_as_whole(arena, args, parts[i], matrices[i], rest, k);
    if (rows == 0) {
      return;
    }
    rest = rest.subspan(rows * k);
  }
  expect(rest.empty(), "weights have only the rows of their parts");
}

}  // namespace qk::fuzz
