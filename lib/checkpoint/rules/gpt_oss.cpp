// The method "mxfp4" of gpt-oss, which stacks its experts and interleaves the rows of gate and up.
// They become a layer for each expert and projection, as other writers store them.

#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kBlockBytes = 16;

// Rows `first`, `first + step` and so on of one expert, as a view.
StoredTensor rows_of(StoredTensor stack, int64_t expert, int64_t first, int64_t step) {
  auto &strides = stack.strides;
  if (strides == decltype(stack.strides){}) {
    int64_t stride = 1;
    for (size_t axis = stack.shape.size(); axis-- > 0; stride *= stack.shape[axis]) {
      strides[axis] = stride;
    }
  }
  stack.data += stack.data == nullptr ? 0 : expert * strides[0] + first * strides[1];
  stack.bytes /= stack.shape[0] * step;
  stack.shape.erase(stack.shape.begin());
  stack.shape[0] /= step;
  strides = {strides[1] * step, strides[2], strides[3], 0};
  require(stack.bytes == 1 || strides != decltype(stack.strides){}, stack.name,
          " repeats one byte throughout each expert, which no qk_tensor can describe");
  return stack;
}

class GptOss final : public Rules {
 public:
  void unstack(Module &module) const override {
    unstack(module, "gate_up_proj", {"gate_proj", "up_proj"});
    unstack(module, "down_proj", {"down_proj"});
  }

  [[nodiscard]] bool claims(const Module &module) const override {
    return module.has("blocks") && module.has("scales");
  }

  Entry layer(Module &module) const override {
    const auto &shape =
        module.take("blocks", {DType::kUInt8}, {kAnySize, kAnySize, kBlockBytes}, "[n, groups, 16]")
            .shape;
    module.take("scales", {DType::kUInt8, DType::kFloat8E8M0}, {shape[0], shape[1]}, "[n, groups]");
    return module.layer(shape[0], shape[1] * 2 * kBlockBytes, "gpt-oss, MXFP4",
                        {.layout = QK_LAYOUT_MXFP4});
  }

 private:
  static void unstack(Module &module, const std::string &stack, Words projections) {
    if (!module.has(stack + "_blocks") && !module.has(stack + "_scales")) {
      return;
    }
    const StoredTensor &blocks =
        module.take(stack + "_blocks", {DType::kUInt8}, {kAnySize, kAnySize, kAnySize, kBlockBytes},
                    "[experts, rows, groups, 16]");
    const auto &shape = blocks.shape;
    const StoredTensor &scales =
        module.take(stack + "_scales", {DType::kUInt8, DType::kFloat8E8M0},
                    {shape[0], shape[1], shape[2]}, "[experts, rows, groups]");
    const auto step = std::ssize(projections);
    require(shape[1] % step == 0, blocks.name, " has ", shape[1],
            " rows, but must have as many of gate as of up");
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      int64_t first = 0;
      for (const std::string_view projection : projections) {
        const std::string layer = concat(expert, ".", projection);
        module.put(layer + ".blocks", rows_of(blocks, expert, first, step));
        module.put(layer + ".scales", rows_of(scales, expert, first++, step));
      }
    }
  }
};

}  // namespace

std::unique_ptr<const Rules> gpt_oss_rules(const Settings &settings, Warnings &warnings) {
  settings.warn_of_unknown({"dequantize modules_to_not_convert quant_method"}, warnings);
  return std::make_unique<GptOss>();
}

}  // namespace qk::checkpoint
