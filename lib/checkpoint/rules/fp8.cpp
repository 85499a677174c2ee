// The method "fp8", as DeepSeek, Qwen, transformers and vLLM write it.

#include "lib/checkpoint/rules/float_layers.h"
#include "lib/checkpoint/rules/rules.h"

namespace qk::checkpoint {
namespace {

class Fp8 final : public Rules {
 public:
  explicit Fp8(ScaleBlock block) : block_(block) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    const StoredTensor *weight = module.find("weight");
    return module.has("weight_scale_inv") || module.has("weight_scale") ||
           (weight != nullptr &&
            (size_of(weight->type) == 1 || weight->type_name == "float8_e5m2"));
  }

  Entry layer(Module &module) const override {
    module.rename("scale", "weight_scale_inv");
    Entry entry =
        byte_layer(module, "fp8", DType::kFloat8E4M3,
                   module.has("weight_scale") ? "weight_scale" : "weight_scale_inv", block_);
    entry.x_precision = QK_X_PRECISION_FP8;  // under either activation_scheme
    return entry;
  }

 private:
  ScaleBlock block_;
};

}  // namespace

std::unique_ptr<const Rules> fp8_rules(const Settings &settings, Warnings &warnings) {
  settings.choice("fmt", {"e4m3"}, "e4m3");
  settings.warn_of_unknown({"activation_scheme dequantize fmt ignored_layers kv_cache_scheme "
                            "modules_to_convert modules_to_not_convert quant_method scale_fmt "
                            "weight_block_size"},
                           warnings);
  return std::make_unique<Fp8>(settings.has("weight_block_size")
                                   ? read_scale_block(settings, "weight_block_size")
                                   : ScaleBlock{});
}

}  // namespace qk::checkpoint
