#include "tests/fuzz/layouts.h"

#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/core/formats/table.h"
#include "lib/import/ggml_types.h"
#include "tests/fuzz/checks.h"

namespace qk::fuzz {
namespace {

// Adds the tensors of one matrix to `result`.
class Writer {
 public:
  Writer(Arena &arena, const Scheme &scheme)
      : arena_(arena), choices_(arena.choices), scheme_(scheme) {}

  void plain() {
    const int64_t n = rows(1);
    below("codes", QK_UINT8, {n, k_}, 1 << bits_);
    floats("scales", {n, groups_});
    if (choices_.coin()) {
      below("zeros", static_cast<qk_dtype>(choices_.between(QK_FLOAT16, QK_INT64)), {n, groups_},
            choices_.among({1 << bits_, 300}));
    }
    if (choices_.coin()) {
      floats("offsets", {n, groups_});
    }
    g_idx("g_idx");
  }

  void vecquant() {
    const int64_t n = rows(1);
    bits("qweight", QK_INT32, {words(k_), n});
    floats("scales", {n, 1});
    floats("zeros", {n, 1});
  }

  void gptq() {
    const int64_t n = rows(1);
    bits("qweight", QK_INT32, {words(k_), n});
    bits("qzeros", QK_INT32, {groups_, words(n)});
    floats("scales", {groups_, n});
    g_idx("g_idx");
  }

  void awq() {
    const int64_t n = rows(8);
    bits("qweight", QK_INT32, {k_, words(n)});
    bits("qzeros", QK_INT32, {groups_, words(n)});
    floats("scales", {groups_, n});
  }

  void compressed_tensors() {
    const int64_t n = rows(1);
    const Shape plane =
        groups_ == 1 && choices_.coin() ? Shape(choices_.between(0, 2), 1) : Shape{n, groups_};
    integers("weight_shape", {n, k_});
    bits("weight_packed", QK_INT32, {n, words(k_)});
    floats("weight_scale", plane);
    if (const int64_t form = choices_.between(0, 2); form == 1) {
      bits("weight_zero_point", QK_INT32, {words(n), groups_});
    } else if (form == 2) {
      bits("weight_zero_point", QK_INT8, plane);
    }
    g_idx("weight_g_idx");
  }

  void tinygemm() {
    const int64_t n = rows(1);
    const int64_t lane_words = choices_.among({1, 2, 4});
    if (k_ % (32 * lane_words) == 0 && choices_.coin()) {
      bits("weight", QK_INT32, {ceil_div(n, 8), k_ / 32 / lane_words, 32, lane_words});
    } else {
      bits("weight", QK_UINT8, {n, k_ / 2});
    }
    floats("scales_and_zeros", {groups_, n, 2});
  }

  void allspark(bool n32k16) {
    const int64_t n = rows(n32k16 ? 32 : 1);
    bits("qweight", QK_UINT8, n32k16 ? Shape{n, k_} : Shape{k_, n});
    floats("scales", {1, n});
    if (choices_.coin()) {
      floats("zeros", {1, n});
    }
  }

  void quip() {
    const int64_t n = result.n = scheme_.is_whole_layer ? choices_.among({16, 48, 20, 1}) : rows(2);
    if (n % 16 == 0 && k_ % 64 == 0 && choices_.among({true, true, false})) {
      bits("Qidxs", QK_INT64, {n, k_ * bits_ / 64});
    } else {
      below("codes", QK_INT32, {n, k_ / 8}, 1LL << 8 * bits_);
    }
    if (choices_.coin()) {
      integers("codebook_id", {bits_ == 2 ? 7 : bits_ == 3 ? 18 : 17});
    }
    if (scheme_.is_whole_layer) {
      layer_scales(n);
    }
  }

  // Its floats are small, so that products stay within float16.
  void gguf() {
    const ggml::Type &type = ggml::computed_type(scheme_.args.ggml_type);
    add("weight", QK_UINT8, {rows(1), type.row_bytes(k_)}, [&](int64_t i) {
      const int64_t at = i % type.bytes;
      if (type.scale_type == DType::kFloat8E8M0) {
        return at == type.scale_at ? 120 + choices_.noise(8) : choices_.noise(256);
      }
      const bool has_exponent =
          at == type.scale_at + 1 || (type.has_offsets() && at == type.offset_at + 1);
      return choices_.noise(256) & (has_exponent ? 0x9f : 0xff);
    });
  }

  void bytes(bool is_fp8) {
    const int64_t n = rows(1);
    const Shape grid{ceil_div(n, scheme_.args.group_rows), groups_};
    is_fp8 ? finite_e4m3("weight", {n, k_}) : bits("weight", QK_INT8, {n, k_});
    floats("weight_scale", grid);
    if (!is_fp8 && choices_.coin()) {
      bits("weight_zero_point", QK_INT8, grid);
    }
  }

  void mxfp4() {
    const int64_t n = rows(1);
    bits("blocks", QK_UINT8, choices_.coin() ? Shape{n, groups_, 16} : Shape{n, k_ / 2});
    add("scales", QK_UINT8, {n, groups_}, [&](int64_t) { return 120 + choices_.noise(8); });
  }

  void nvfp4() {
    const int64_t n = rows(1);
    bits("weight", QK_UINT8, {n, k_ / 2});
    finite_e4m3("weight_scale", {n, groups_});
    add(choices_.among({"weight_scale_2", "weight_global_scale"}), QK_FLOAT32, {1},
        [&](int64_t) { return 2 + choices_.noise(); });
  }

  void bitsandbytes() {
    const int64_t n = rows(1);
    const int64_t block = scheme_.args.group_size;
    const int64_t blocks = ceil_div(n * k_, block);
    const bool is_nested = choices_.coin();
    const std::string state =
        concat(R"({"quant_type": "nf4", "shape": [)", n, ",", k_, R"(], "blocksize": )", block,
               is_nested ? R"(, "nested_blocksize": 3, "nested_offset": 0.1})" : "}");
    const Values small = [&](int64_t) { return choices_.noise() / 8; };
    const Values any = [&](int64_t) { return choices_.noise(256); };
    result.tensors.push_back(arena_.input("weight", QK_UINT8, {ceil_div(n * k_, 2)}, any,
                                          Arena::Strides::kContiguousRows));
    add("weight.quant_state.bitsandbytes__nf4", QK_UINT8, {std::ssize(state)},
        [&](int64_t i) { return state[i % state.size()]; });
    add("weight.quant_map", QK_FLOAT32, {kTableCodes},
        [](int64_t i) { return NF4::value(i % kTableCodes); });
    if (is_nested) {
      bits("weight.absmax", QK_UINT8, {blocks});
      add("weight.nested_absmax", QK_FLOAT32, {ceil_div(blocks, 3)}, small);
      add("weight.nested_quant_map", QK_FLOAT32, {256}, small);
    } else {
      add("weight.absmax", QK_FLOAT32, {blocks}, small);
    }
  }

  void bias() {
    if (scheme_.takes_bias && choices_.among({false, false, true})) {
      floats("bias", {result.n});
    }
  }

  StoredMatrix result{};

 private:
  int64_t rows(int64_t multiple) { return result.n = round_up(choices_.between(1, 40), multiple); }
  [[nodiscard]] int64_t words(int64_t fields) const { return ceil_div(fields * bits_, 32); }

  void layer_scales(int64_t n) {
    floats("SU", {k_});
    floats("SV", {n});
    if (choices_.coin()) {
      floats("Wscale", Shape(choices_.between(0, 1), 1));
    }
    if (choices_.coin()) {
      add("scaleWH", choices_.float_type(), {k_}, [&](int64_t) { return 2 + choices_.noise(); });
    }
    if (const int64_t form = choices_.between(0, 2); form == 1) {
      floats("fuse_scales", {n});
    } else if (form == 2 && n > 1) {
      floats("fuse_scales", {2});
      integers("fuse_sizes", {n / 4, n - n / 4});
    }
  }

  void add(const char *name, qk_dtype type, const Shape &shape, const Values &values) {
    result.tensors.push_back(arena_.input(name, type, shape, values));
  }
  void bits(const char *name, qk_dtype type, const Shape &shape) {
    result.tensors.push_back(arena_.random_bits(name, type, shape));
  }
  void floats(const char *name, const Shape &shape) {
    add(name, choices_.float_type(), shape, [&](int64_t) { return choices_.noise() / 8; });
  }
  void below(const char *name, qk_dtype type, const Shape &shape, int64_t end) {
    add(name, type, shape, [&](int64_t) { return choices_.noise(end); });
  }
  // No more than 2, so that products stay within float16.
  void finite_e4m3(const char *name, const Shape &shape) {
    add(name, QK_UINT8, shape,
        [&](int64_t) { return choices_.noise(65) + 128 * choices_.noise(2); });
  }
  void integers(const char *name, const std::vector<int64_t> &values) {
    add(name, choices_.index_type(), {std::ssize(values)},
        [&](int64_t i) { return values[i % values.size()]; });
  }
  void g_idx(const char *name) {
    if (!scheme_.g_idx.empty()) {
      integers(name, scheme_.g_idx);
    }
  }

  Arena &arena_;
  Choices &choices_;
  const Scheme &scheme_;
  int bits_ = scheme_.bits;
  int64_t k_ = scheme_.k;
  int64_t groups_ = scheme_.groups;
};

// Any size of group, and a short last one. The layout packs `multiple` columns.
void choose_groups(Choices &choices, Scheme &scheme, int64_t multiple) {
  const int64_t k = scheme.k = round_up(choices.between(1, 200), multiple);
  const auto size = choices.among<int64_t>({QK_PER_CHANNEL, 16, 32, 128, choices.between(1, 100)});
  scheme.args.group_size = size;
  scheme.groups = size == QK_PER_CHANNEL ? 1 : ceil_div(k, size);
}

// The same, and perhaps a g_idx.
void choose_free_groups(Choices &choices, Scheme &scheme, int64_t multiple) {
  choose_groups(choices, scheme, multiple);
  if (const int64_t k = scheme.k; choices.coin()) {
    const bool sorted = choices.coin();
    for (int64_t column = 0; column < k; ++column) {
      scheme.g_idx.push_back(sorted ? column * scheme.groups / k : choices.noise(scheme.groups));
    }
    scheme.args.group_size = choices.coin() ? scheme.args.group_size : 0;
  }
}

void choose_equal_groups(Choices &choices, Scheme &scheme, int64_t size) {
  scheme.groups = choices.between(1, size > 64 ? 2 : 4);
  scheme.k = scheme.groups * size;
  scheme.args.group_size = choices.coin() ? size : 0;
}

void choose_codebook(Choices &choices, Scheme &scheme) {
  scheme.bits = static_cast<int>(choices.between(2, 4));
  scheme.args.codebook = QK_CODEBOOK_E8P12 + scheme.bits - 2;
  scheme.args.residual_scale = scheme.bits > 2 && choices.coin() ? 1.5 : 0;
  scheme.is_whole_layer = choices.coin();
  scheme.k = choices.among({64, 128, 192, 8, 40});
}

void choose_ggml_type(Choices &choices, Scheme &scheme) {
  std::vector<ggml::Type> types;
  std::ranges::copy_if(ggml::quantized_types(), std::back_inserter(types),
                       [](const ggml::Type &type) { return type.format != nullptr; });
  const ggml::Type &type = types[choices.between(0, std::ssize(types) - 1)];
  scheme.args.ggml_type = type.id;
  scheme.bits = 0;  // the type says
  scheme.k = type.columns * choices.between(1, type.is_two_level() ? 2 : 7);
}

}  // namespace

Scheme choose_scheme(Choices &choices) {
  Scheme scheme{choices.sized<qk_pack_args>(), choices.among({2, 3, 4, 8}), 0, 1, {}, false, true};
  qk_pack_args &args = scheme.args;
  args.layout = static_cast<qk_layout>(choices.between(QK_LAYOUT_PLAIN, QK_LAYOUT_BITSANDBYTES));
  scheme.takes_bias = args.layout != QK_LAYOUT_PLAIN && args.layout != QK_LAYOUT_GGUF;
  const int64_t word_columns = scheme.bits == 3 ? 32 : 32 / scheme.bits;
  switch (args.layout) {
    case QK_LAYOUT_PLAIN:
      scheme.bits = choices.among({scheme.bits, scheme.bits, 5, 6});
      choose_free_groups(choices, scheme, 1);
      break;
    case QK_LAYOUT_VECQUANT:
      scheme.k = round_up(choices.between(1, 200), word_columns);
      break;
    case QK_LAYOUT_GPTQ:
      choose_free_groups(choices, scheme, word_columns);
      args.zero_rule = choices.among({QK_ZERO_RULE_NONE, QK_ZERO_RULE_WRAP,
                                      scheme.bits == 3 ? QK_ZERO_RULE_CARRY3 : QK_ZERO_RULE_CARRY});
      break;
    case QK_LAYOUT_AWQ:
      scheme.bits = 4;
      choose_equal_groups(choices, scheme, choices.between(1, 64));
      break;
    case QK_LAYOUT_COMPRESSED_TENSORS:
      choose_free_groups(choices, scheme, 1);
      if (scheme.g_idx.empty()) {
        choose_equal_groups(choices, scheme, choices.between(1, 64));
      }
      break;
    case QK_LAYOUT_TINYGEMM:
      scheme.bits = 4;
      choose_equal_groups(choices, scheme, choices.among({32, 64, 128, 256}));
      break;
    case QK_LAYOUT_QUIP:
      choose_codebook(choices, scheme);
      break;
    case QK_LAYOUT_GGUF:
      choose_ggml_type(choices, scheme);
      break;
    case QK_LAYOUT_FP8:
    case QK_LAYOUT_INT8:
      scheme.bits = 8;
      args.group_rows = choices.among({1, 3, 128});
      choose_groups(choices, scheme, 1);
      break;
    case QK_LAYOUT_MXFP4:
    case QK_LAYOUT_NVFP4:
      scheme.bits = 4;
      choose_equal_groups(choices, scheme, args.layout == QK_LAYOUT_MXFP4 ? 32 : 16);
      break;
    case QK_LAYOUT_BITSANDBYTES:
      scheme.bits = 4;
      choose_groups(choices, scheme, choices.among({1, 16, 64}));
      args.group_size = choices.among({64, 128});
      break;
    default:
      scheme.bits = 8;
      scheme.k = round_up(choices.between(1, 200), args.layout == QK_LAYOUT_ALLSPARK ? 1 : 16);
  }
  args.bits = scheme.bits;
  return scheme;
}

StoredMatrix choose_matrix(Arena &arena, const Scheme &scheme) {
  Writer writer(arena, scheme);
  switch (const qk_layout layout = scheme.args.layout) {
    case QK_LAYOUT_PLAIN:
      writer.plain();
      break;
    case QK_LAYOUT_VECQUANT:
      writer.vecquant();
      break;
    case QK_LAYOUT_GPTQ:
      writer.gptq();
      break;
    case QK_LAYOUT_AWQ:
      writer.awq();
      break;
    case QK_LAYOUT_COMPRESSED_TENSORS:
      writer.compressed_tensors();
      break;
    case QK_LAYOUT_TINYGEMM:
      writer.tinygemm();
      break;
    case QK_LAYOUT_QUIP:
      writer.quip();
      break;
    case QK_LAYOUT_GGUF:
      writer.gguf();
      break;
    case QK_LAYOUT_FP8:
    case QK_LAYOUT_INT8:
      writer.bytes(layout == QK_LAYOUT_FP8);
      break;
    case QK_LAYOUT_MXFP4:
      writer.mxfp4();
      break;
    case QK_LAYOUT_NVFP4:
      writer.nvfp4();
      break;
    case QK_LAYOUT_BITSANDBYTES:
      writer.bitsandbytes();
      break;
    default:
      writer.allspark(layout == QK_LAYOUT_ALLSPARK_N32K16);
  }
  writer.bias();
  return writer.result;
}

qk_part whole_part(Arena &arena, const StoredMatrix &matrix) {
  auto part = arena.choices.sized<qk_part>();
  part.tensors = arena.place(matrix.tensors);
  part.tensor_count = static_cast<int32_t>(matrix.tensors.size());
  part.row_count = matrix.n;
  return part;
}

test::OwnedWeights choose_weights(Arena &arena) {
  arena.choices.may_spoil = false;
  Scheme scheme = choose_scheme(arena.choices);
  const StoredMatrix matrix = choose_matrix(arena, scheme);
  const bool gated = !scheme.is_whole_layer && matrix.n % 2 == 0 && arena.choices.coin();
  scheme.args.flags = gated ? QK_WEIGHTS_GATED : 0;
  scheme.args.parts = arena.place(whole_part(arena, matrix));
  scheme.args.part_count = 1;
  qk_weights *weights = nullptr;
  test::ok(qk_pack_weights(context(), arena.place(scheme.args), nullptr, &weights));
  arena.choices.may_spoil = true;
  return test::OwnedWeights(weights);
}

}  // namespace qk::fuzz
