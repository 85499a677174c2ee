// Checkpoints as an engine sees them. The Python suite has each writer's rules.
#include <array>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/folder.h"
#include "tests/support/plain_weights.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<FileTensor> operator+(std::vector<FileTensor> first,
                                  const std::vector<FileTensor> &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct GptqFolder : Folder {
  explicit GptqFolder(const std::vector<FileTensor> &tensors = gptq_layer("up"),
                      size_t misalignment = 0) {
    write("config.json", kGptqConfig);
    write_tensors("model.safetensors", tensors, misalignment);
  }

  [[nodiscard]] qk_status try_to_open(const qk_checkpoint_options *options = nullptr) const {
    qk_checkpoint *checkpoint = nullptr;
    const qk_status status = qk_open_checkpoint(path(), options, &checkpoint);
    qk_close_checkpoint(checkpoint);
    return status;
  }
};

OwnedWeights pack_layers(qk_context *context, const qk_checkpoint *checkpoint,
                         const std::vector<const char *> &names) {
  std::vector parts(names.size(), sized<qk_part>());
  auto args = sized<qk_pack_args>();
  ok(qk_describe_layers(checkpoint, names.data(), static_cast<int32_t>(names.size()), parts.data(),
                        &args));
  qk_weights *weights = nullptr;
  ok(qk_pack_weights(context, &args, nullptr, &weights));
  for (const char *name : names) {
    ok(qk_release_entry(checkpoint, name));
  }
  return OwnedWeights(weights);
}

// Whether they are rows of gptq_layer, with a zero point of 8.
bool are_right(qk_context *context, const OwnedWeights &weights, int64_t rows = kLayerRows) {
  const HostMatrix values = dequantize(context, weights.get());
  bool right = values.rows == rows && values.columns == kLayerColumns;
  for (int64_t i = 0; right && i < rows * kLayerColumns; ++i) {
    const int64_t column = i % kLayerColumns;
    const int64_t expected = (column / 32 + 1) * (column % 8 - 8);
    right = values.at(i / kLayerColumns, column) == static_cast<double>(expected);
  }
  return right;
}

qk_checkpoint_info contents_of(const OwnedCheckpoint &checkpoint) {
  auto info = sized<qk_checkpoint_info>();
  ok(qk_get_checkpoint_info(checkpoint.get(), &info));
  return info;
}

BACKEND_TEST("layers of a folder stack, at any alignment, and outlive it", "[api][checkpoint]") {
  for (const size_t misalignment : {0, 1, 2}) {
    const GptqFolder folder(gptq_layer("gate") + gptq_layer("up"), misalignment);
    const OwnedWeights weights = pack_layers(context, folder.open().get(), {"gate", "up"});
    CHECK(are_right(context, weights, 2 * kLayerRows));
  }
}

BACKEND_TEST("a host's tensors, in device memory, are judged as a folder's", "[api][checkpoint]") {
  OwnedCheckpoint base =
      open_config(R"({"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": true})");

  const std::vector<FileTensor> stored = gptq_layer("up", 8);
  std::vector<OwnedMemory> memory;
  std::vector<qk_tensor> tensors;
  for (const FileTensor &tensor : stored) {
    void *data = memory.emplace_back(allocate(context, std::ssize(tensor.bytes))).get();
    copy(context, data, tensor.bytes.data(), std::ssize(tensor.bytes));
    tensors.push_back({sizeof(qk_tensor),
                       tensor.type == "I32" ? QK_INT32 : QK_FLOAT32,
                       tensor.name.c_str(),
                       data,
                       2,
                       {tensor.shape[0], tensor.shape[1]},
                       {}});
  }
  qk_checkpoint *opened = nullptr;
  ok(qk_attach_checkpoint(context, base.get(), tensors.data(), 3, nullptr, &opened));
  const OwnedCheckpoint attached(opened);
  tensors[1].data = nullptr;
  ok(qk_attach_checkpoint(context, base.get(), tensors.data(), 3, nullptr, &opened));
  const OwnedCheckpoint unread(opened);
  base.reset();

  CHECK(contents_of(attached).warning_count == 1);
  CHECK(are_right(context, pack_layers(context, attached.get(), {"up"})));
  CHECK(contents_of(unread).entry_count == 1);
  CHECK_THROWS_WITH(pack_layers(context, unread.get(), {"up"}),
                    ContainsSubstring("up.qzeros was attached with NULL data"));
}

OwnedCheckpoint attach(const char *config, const std::vector<qk_tensor> &tensors) {
  const OwnedCheckpoint base = open_config(config);
  qk_checkpoint *opened = nullptr;
  ok(qk_attach_checkpoint(nullptr, base.get(), tensors.data(), static_cast<int32_t>(tensors.size()),
                          nullptr, &opened));
  return OwnedCheckpoint(opened);
}

TEST_CASE("a host's tensor that repeats one element never passes for dense", "[api][checkpoint]") {
  std::array<uint8_t, 2> bytes{};
  const OwnedCheckpoint checkpoint =
      attach("{}", {{sizeof(qk_tensor), QK_UINT8, "mask", bytes.data(), 2, {1, 64}, {1, 0}}});
  auto tensor = sized<qk_tensor>();
  ok(qk_describe_tensor(checkpoint.get(), "mask", &tensor));
  CHECK((tensor.strides[0] == 1 && tensor.strides[1] == 0));

  const std::vector<qk_tensor> stacks = {
      {sizeof(qk_tensor), QK_UINT8, "e.down_proj_blocks", nullptr, 4, {2, 8, 2, 16}, {}},
      {sizeof(qk_tensor), QK_UINT8, "e.down_proj_scales", bytes.data(), 3, {2, 8, 2}, {1, 0, 0}}};
  CHECK_THROWS_WITH(attach(R"({"quant_method": "mxfp4"})", stacks),
                    ContainsSubstring("e.down_proj_scales repeats one byte"));
}

TEST_CASE("a stack that cannot be described leaves no layer described", "[api][checkpoint]") {
  uint8_t code = 0;
  float scale = 1;
  int32_t bits = 4;
  const OwnedCheckpoint checkpoint =
      attach("{}", {{sizeof(qk_tensor), QK_UINT8, "gate.codes", &code, 2, {1, 1}, {}},
                    {sizeof(qk_tensor), QK_FLOAT32, "gate.scales", &scale, 2, {1, 1}, {}},
                    {sizeof(qk_tensor), QK_INT32, "gate.bits", &bits, 0, {}, {}},
                    {sizeof(qk_tensor), QK_UINT8, "up.codes", nullptr, 2, {1, 1}, {}},
                    {sizeof(qk_tensor), QK_FLOAT32, "up.scales", &scale, 2, {1, 1}, {}},
                    {sizeof(qk_tensor), QK_INT32, "up.bits", &bits, 0, {}, {}}});
  CHECK_THROWS_WITH(pack_layers(nullptr, checkpoint.get(), {"gate", "up"}),
                    ContainsSubstring("up.codes was attached with NULL data"));
  CHECK_THAT(qk_release_entry(checkpoint.get(), "gate"), Refused({"more often"}));
}

TEST_CASE("entries are listed in natural order, whatever their types", "[api][checkpoint]") {
  const GptqFolder folder(
      gptq_layer("h.10") + gptq_layer("h.2") +
      std::vector{file_tensor("video", "F32", {2, 3, 1, 1, 2}, std::vector<float>(12, 5)),
                  FileTensor{"new", "F4", {6}, "abc"}, FileTensor{"empty", "F32", {0, 4}, ""}});
  const OwnedCheckpoint checkpoint = folder.open();
  auto entry = sized<qk_entry>();
  std::string listing;
  for (int64_t i = 0; i < contents_of(checkpoint).entry_count; ++i) {
    ok(qk_get_entry(checkpoint.get(), i, &entry));
    listing += std::string(entry.name) + ":" + std::to_string(entry.size) + " ";
  }
  CHECK(listing == "empty:0 h.2:1312 h.10:1312 new:3 video:48 ");

  ok(qk_find_entry(checkpoint.get(), "h.2", &entry));
  CHECK((entry.kind == QK_ENTRY_LAYER && entry.layout == QK_LAYOUT_GPTQ && entry.rank == 2));
  CHECK((entry.shape[0] == kLayerRows && entry.shape[1] == kLayerColumns));
  ok(qk_find_entry(checkpoint.get(), "h.2.bias", &entry));
  CHECK(entry.kind == QK_ENTRY_NONE);

  auto tensor = sized<qk_tensor>();
  ok(qk_describe_tensor(checkpoint.get(), "video", &tensor));
  CHECK((tensor.rank == 4 && tensor.shape[0] == 6 && static_cast<float *>(tensor.data)[11] == 5));
  ok(qk_describe_tensor(checkpoint.get(), "new", &tensor));
  CHECK((tensor.dtype == QK_UINT8 && tensor.rank == 1 && tensor.shape[0] == 3));
  CHECK_THAT(qk_describe_tensor(checkpoint.get(), "empty", &tensor), Refused({"is empty"}));
  ok(qk_release_entry(checkpoint.get(), "new"));
  CHECK_THAT(qk_release_entry(checkpoint.get(), "new"), Refused({"more often"}));
}

TEST_CASE("settings are found by JSON Pointer", "[api][checkpoint]") {
  const OwnedCheckpoint checkpoint = open_config(
      "\xef\xbb\xbf"
      R"({"n": 1, "n": 576, "rope": {"theta": 1e5, "a/b~": true}, "gone": null,
                       "ids": [2, "two"], "limit": Infinity, "token": "a\u0000b"})");
  const auto setting = [&](const char *name) {
    auto found = sized<qk_setting>();
    ok(qk_get_setting(checkpoint.get(), name, &found));
    return found;
  };
  CHECK((setting("n").kind == QK_SETTING_INTEGER && setting("/n").integer == 576));
  CHECK((setting("n").number == 576 && setting("n").text == nullptr));
  CHECK((setting("rope/theta").kind == QK_SETTING_FLOAT && setting("rope/theta").number == 1e5));
  CHECK(setting("rope/a~1b~0").integer == 1);
  CHECK((setting("ids").integer == 2 && setting("ids/1").text == std::string("two")));
  CHECK(std::isinf(setting("limit").number));
  CHECK(std::string(setting("token").text, setting("token").integer) == std::string("a\0b", 3));
  for (const char *name : {"gone", "ids/2", "ids/-1", "n/0", "rope/"}) {
    CHECK(setting(name).kind == QK_SETTING_NONE);
  }
  CHECK(contents_of(checkpoint).config[0] == '{');
}

TEST_CASE("zero points that contradict the version are put right", "[api][checkpoint]") {
  const OwnedContext context = create_context(QK_DEVICE_CPU);
  const GptqFolder folder(gptq_layer("gate") + gptq_layer("up", 8));
  const OwnedCheckpoint checkpoint = folder.open();
  CHECK(are_right(context.get(), pack_layers(context.get(), checkpoint.get(), {"up"})));
  REQUIRE(contents_of(checkpoint).warning_count == 1);
  CHECK_THAT(contents_of(checkpoint).warnings[0], ContainsSubstring("its zero point is 8"));
  CHECK_THROWS_WITH(pack_layers(context.get(), checkpoint.get(), {"gate", "up"}),
                    ContainsSubstring("QK_UNSUPPORTED") && ContainsSubstring("cannot be stacked"));

  auto options = sized<qk_checkpoint_options>();
  options.strict = 1;
  CHECK_THAT(folder.try_to_open(&options), Refused({"strict is 1", "up.qzeros"}));
}

TEST_CASE("a folder that could be misread is refused", "[api][checkpoint]") {
  const GptqFolder folder;
  SECTION("a setting that changes the meaning") {
    folder.write("quantize_config.json", R"({"rotation": "hadamard"})");
    CHECK_THAT(folder.try_to_open(), Refused({"rotation in", "hadamard"}, QK_UNSUPPORTED));
  }
  SECTION("two models") {
    folder.write_tensors("model-00001-of-00001.safetensors", gptq_layer("up"));
    CHECK_THAT(folder.try_to_open(), Refused({"model.safetensors and", "model-00001-of-00001"}));
  }
  SECTION("an unknown tensor, whose name is kept as text") {
    folder.write_tensors(
        "model.safetensors",
        gptq_layer("up") + std::vector{FileTensor{"up.\\u001b\\n", "U8", {1}, "x"}});
    CHECK_THAT(folder.try_to_open(), Refused({"up.\\x1b\\x0a is not among"}, QK_UNSUPPORTED));
  }
  SECTION("codes of an unknown type, whose shape may be anything") {
    folder.write("config.json", R"({"quant_method": "compressed-tensors",
        "format": "float-quantized", "config_groups": {"all": {"targets": ["Linear"],
        "weights": {"type": "float", "strategy": "group", "group_size": 32}}}})");
    for (const int64_t k : {int64_t{0}, INT64_MAX}) {
      folder.write_tensors("model.safetensors",
                           {FileTensor{"up.weight", "F4", {1, k}, "abcd"},
                            file_tensor("up.weight_scale", "F32", {1, 1}, std::vector{1.0F})});
      CHECK_THAT(folder.try_to_open(), Refused({"up.weight is F4", "must be float8_e4m3fn"}));
    }
  }
  SECTION("a file that is cut short once it is open") {
    const OwnedCheckpoint checkpoint = folder.open();
    folder.write("model.safetensors", "");
    CHECK_THROWS_WITH(pack_layers(nullptr, checkpoint.get(), {"up"}),
                      ContainsSubstring("model.safetensors has been written"));
  }
}

TEST_CASE("threads share a checkpoint, and its aligned copies", "[api][checkpoint][threads]") {
  const OwnedContext context = create_context(QK_DEVICE_CPU);
  const GptqFolder folder(gptq_layer("up"), 1);
  const OwnedCheckpoint checkpoint = folder.open();
  std::array<int, 4> right{};
  std::vector<std::jthread> threads;
  threads.reserve(right.size());
  for (int &count : right) {
    threads.emplace_back([&] {
      for (int round = 0; round < 20; ++round) {
        count +=
            are_right(context.get(), pack_layers(context.get(), checkpoint.get(), {"up"})) ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(right == std::array{20, 20, 20, 20});
}

}  // namespace
}  // namespace qk::test
