// The parsers of checkpoints: JSON, patterns, headers and indexes. An input is a list of edits to
// the texts of a valid folder, so that no corpus is needed to reach the rules behind the parsers.
// Or the edits are to a file of GGUF.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "tests/fuzz/gguf_edits.h"
#include "tests/support/folder.h"

namespace qk::fuzz {
namespace {

using test::file_tensor;
using test::FileTensor;

constexpr std::array kWords = {
    "0",         "-1",        "1",         "2",          "3",
    "8",         "16",        "96",        "4294967296", "9223372036854775807",
    "1e999",     "1e-999",    "NaN",       "null",       "true",
    "false",     "[]",        "{}",        R"("")",      R"("I64")",
    R"("F16")",  R"("U8")",   ".*",        "(?!",        "(?=.*",
    "(",         ")*",        "{999}",     "[a-",        R"(\\)",
    R"(\u0000)", R"(\u001b)", R"(\ud800)", "../"};

struct Model {
  std::string config;
  std::vector<FileTensor> tensors;
};

FileTensor filled(const char *name, const char *type, std::vector<int64_t> shape, int32_t word) {
  int64_t words = std::string_view(type) == "I64" ? 2 : 1;
  for (const int64_t size : shape) {
    words *= size;
  }
  return file_tensor(name, type, std::move(shape), std::vector<int32_t>(words, word));
}

// Where the schemes of a config differ in what tensors cannot show, its patterns are matched.
const std::vector<Model> &models() {
  constexpr int32_t kOne = 0x3f800000;
  static const std::vector<Model> all = {
      {R"x({"quantization_config":{"quant_method":"gptq","bits":4,"group_size":32,"sym":true,
        "meta":{"quantizer":["gptqmodel:2"]},"dynamic":{"+:(?!x)(\\w+\\.)*[d-z]{3}$":{"desc_act":true},
        "-:k":{}}}})x",
       test::gptq_layer("a.up", 8)},
      {R"x({"quant_method":"auto-round","packing_format":"auto_round:auto_awq","bits":4,"sym":true,
        "group_size":32,"extra_config":{"u.$":{"sym":false},"a":{"bits":16}}})x",
       {filled("a.up.qweight", "I32", {64, 4}, 7), filled("a.up.qzeros", "I32", {2, 4}, 0),
        filled("a.up.scales", "F32", {2, 32}, kOne), filled("a.up.bias", "F32", {32}, 0)}},
      {R"x({"quant_method":"compressed-tensors","format":"pack-quantized","config_groups":{
        "a":{"targets":["re:.*(up|k)$"],"weights":{"num_bits":3,"group_size":2}},
        "b":{"targets":"Linear","weights":{"num_bits":4,"symmetric":false,"actorder":"group"}}}})x",
       {filled("a.up.weight_packed", "I32", {8, 1}, 7),
        filled("a.up.weight_scale", "F32", {8, 2}, kOne),
        filled("a.up.weight_zero_point", "I32", {1, 2}, 99),
        file_tensor("a.up.weight_g_idx", "I32", {4}, std::vector{1, 0, 0, 1}),
        file_tensor("a.up.weight_shape", "I32", {2}, std::vector{8, 4})}},
      {R"x({"intermediate_size":8,"quip_params":{"codebook":"E8P12","codebook_version":1,
        "resid_scale_override":-1}})x",
       {filled("a.upgate_proj.Qidxs", "I64", {16, 2}, 7),
        filled("a.upgate_proj.SU", "F32", {64}, kOne),
        filled("a.upgate_proj.SV", "F32", {16}, kOne),
        filled("a.upgate_proj.Wscale", "F32", {}, kOne),
        filled("a.upgate_proj.fuse_scales", "F32", {2}, kOne)}},
      {R"x({"model_type":"llama"})x",
       {{"a.up.codes", "U8", {2, 4}, std::string(8, 3)},
        filled("a.up.scales", "F32", {2, 2}, kOne),
        filled("a.up.bits", "I32", {}, 4),
        filled("a.up.group_size", "I32", {}, 2)}}};
  return all;
}

void expect(bool holds, const char *promise) {
  if (!holds) {
    (void)std::fprintf(stderr, "Broken: %s. The last error: %s\n", promise, qk_last_error());
    std::abort();
  }
}

bool is_printable(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char byte) { return byte < ' '; });
}

bool accepted(qk_status status) {
  expect(status == QK_OK || status == QK_INVALID_ARGUMENT || status == QK_UNSUPPORTED,
         "bad files are the caller's fault");
  return status == QK_OK;
}

// Four bytes make an edit: which text, two for where, and what to put there.
void edit(std::span<std::string> texts, std::span<const uint8_t, 4> choice) {
  std::string &text = texts[choice[0] % texts.size()];
  size_t at = (choice[1] + 256 * choice[2]) % (text.size() + 1);
  const char *word = kWords.at(choice[3] % kWords.size());
  switch (choice[0] / 4 % 4) {
    case 0:
      text.replace(at, 1, 1, static_cast<char>(choice[3]));
      break;
    case 1:
      text.insert(at, word);
      break;
    case 2:
      text.erase(at, choice[3] % 16);
      break;
    default:  // the next value, so that the text is mostly still JSON
      at = std::min(text.find_first_of(":[", at), text.size() - 1) + 1;
      text.replace(at, text.find_first_of(",]}", at) - at, word);
  }
}

void use_entry(const qk_checkpoint *checkpoint, const qk_entry &entry) {
  static const test::OwnedContext context = test::create_context(QK_DEVICE_CPU);
  if (entry.kind == QK_ENTRY_LAYER) {
    auto part = test::sized<qk_part>();
    auto args = test::sized<qk_pack_args>();
    const qk_status described = qk_describe_layers(checkpoint, &entry.name, 1, &part, &args);
    expect(described == QK_OK || (described == QK_UNSUPPORTED && entry.layout == QK_LAYOUT_GGUF),
           "a layer that is listed can be described, unless it is of a type that is not computed");
    qk_weights *packed = nullptr;
    if (described == QK_OK && accepted(qk_pack_weights(context.get(), &args, nullptr, &packed))) {
      const qk_weights_format format = test::format_of(test::OwnedWeights(packed).get());
      expect(format.n == entry.shape[0] && format.k == entry.shape[1], "a layer has its shape");
    }
  } else if (entry.size > 0) {
    auto tensor = test::sized<qk_tensor>();
    test::ok(qk_describe_tensor(checkpoint, entry.name, &tensor));
    [[maybe_unused]] const volatile char last = static_cast<char *>(tensor.data)[entry.size - 1];
  }
}

// These three return whether the checkpoint opened.
bool try_path(const char *path) {
  qk_checkpoint *opened = nullptr;
  if (!accepted(qk_open_checkpoint(path, nullptr, &opened))) {
    expect(is_printable(qk_last_error()), "a message has no control character");
    return false;
  }
  const test::OwnedCheckpoint checkpoint(opened);
  auto info = test::sized<qk_checkpoint_info>();
  test::ok(qk_get_checkpoint_info(opened, &info));
  expect(std::all_of(info.warnings, info.warnings + info.warning_count, is_printable),
         "nor has a warning");
  for (int64_t i = 0; i < info.entry_count; ++i) {
    auto entry = test::sized<qk_entry>();
    test::ok(qk_get_entry(opened, i, &entry));
    use_entry(opened, entry);
  }
  return true;
}

bool try_folder(std::span<const uint8_t> input) {
  static const test::Folder folder;
  const Model &model = models()[input[0] % models().size()];
  std::array<std::string, 3> texts = {
      model.config, test::safetensors_header(model.tensors),
      R"({"weight_map":{")" + model.tensors[0].name + R"(":"shard.safetensors"}})"};
  for (auto rest = input.subspan(1); rest.size() >= 4; rest = rest.subspan(4)) {
    edit(texts, rest.first<4>());
  }
  folder.write("config.json", texts[0]);
  folder.write_tensors("shard.safetensors", texts[1], model.tensors, input[0] / 128);
  folder.write("model.safetensors.index.json", texts[2]);
  return try_path(folder.path());
}

bool try_gguf(std::span<const uint8_t> input) {
  static const test::Folder folder;
  constexpr uint32_t kTypes = 44;  // a few more than ggml has
  GgufBytes file(input[0] % kTypes);
  for (auto rest = input.subspan(1); rest.size() >= 4; rest = rest.subspan(4)) {
    file.edit(rest.first<4>());
  }
  folder.write("m-00001-of-00002.gguf", file.bytes);
  return try_path((std::string(folder.path()) + "/m-00001-of-00002.gguf").c_str());
}

}  // namespace
}  // namespace qk::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  for (uint8_t model = 0; size == 0 && model < qk::fuzz::models().size(); ++model) {
    qk::fuzz::expect(qk::fuzz::try_folder({&model, 1}), "a folder with no edits opens");
  }
  if (const uint8_t type = QK_GGML_Q6_K; size == 0) {
    qk::fuzz::expect(qk::fuzz::try_gguf({&type, 1}), "a file with no edits opens");
  } else if (size % 2 == 0) {
    qk::fuzz::try_gguf({data, size});
  } else {
    qk::fuzz::try_folder({data, size});
  }
  return 0;
}
