// NVIDIA's ModelOpt. Its settings are in config.json, or within hf_quant_config.json.

#include <set>

#include "lib/checkpoint/rules/float_layers.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

const Words kAlgorithms = {
    "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"};
constexpr ScaleBlock kBlocksOfModelOpt = {128, 128};

class ModelOpt final : public Rules {
 public:
  ModelOpt(std::set<std::string_view> algorithms, std::string place)
      : algorithms_(std::move(algorithms)), place_(std::move(place)) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    const StoredTensor *weight = module.find("weight");
    return module.has("weight_scale") || (weight != nullptr && size_of(weight->type) == 1);
  }

  // The tensors tell which of the config's algorithms a layer has.
  Entry layer(Module &module) const override {
    const StoredTensor *weight = module.find("weight");
    const StoredTensor *scales = module.find("weight_scale");
    if (weight != nullptr && weight->type == DType::kUInt8) {
      require_among(module, "NVFP4", "W4A16_NVFP4");
      return nvfp4_layer(module, "ModelOpt", "weight", "weight_scale_2");
    }
    if (scales != nullptr && scales->shape.size() == 4) {  // in blocks, and of weights only
      require_among(module, "FP8_PB_WO", "FP8_PB_WO");
      return byte_layer(module, "ModelOpt", DType::kFloat8E4M3, "weight_scale", kBlocksOfModelOpt);
    }
    require_among(module, "FP8", "FP8_PER_CHANNEL_PER_TOKEN");
    Entry entry = byte_layer(module, "ModelOpt", DType::kFloat8E4M3, "weight_scale", {});
    entry.x_precision = QK_X_PRECISION_FP8;
    return entry;
  }

 private:
  void require_among(const Module &module, std::string_view usual, std::string_view other) const {
    require(algorithms_.contains(usual) || algorithms_.contains(other), "the tensors of ",
            module.name(), " are like those of ", usual, ", which is no quant_algo in ", place_);
  }

  std::set<std::string_view> algorithms_;
  std::string place_;
};

}  // namespace

std::unique_ptr<const Rules> modelopt_rules(Settings settings, Warnings &warnings) {
  if (settings.has("quantization")) {
    settings.fill_gaps(settings.find("quantization"), settings.section("quantization").place());
  }
  settings.warn_of_unknown({"config_groups exclude_modules group_size has_zero_point ignore "
                            "kv_cache_quant_algo kv_cache_scheme pre_quant_scale producer "
                            "quant_algo quant_method quantization quantized_layers"},
                           warnings);
  if (!settings.has("quant_algo")) {  // it is about the cache alone
    return nullptr;
  }
  std::set<std::string_view> algorithms = {
      settings.unanimous_choice({"quant_algo"}, kAlgorithms, "", "the algorithm")};
  for (const auto &[name, layer] : settings.sections("quantized_layers")) {
    algorithms.insert(layer.choice("quant_algo", kAlgorithms));
  }
  if (algorithms.contains("FP8_PB_WO") && algorithms.size() == 1) {
    settings.choice("group_size", {kBlocksOfModelOpt.columns}, kBlocksOfModelOpt.columns);
  }
  if (algorithms.contains("NVFP4")) {
    warn_of_activations(settings, warnings);
  }
  return std::make_unique<ModelOpt>(std::move(algorithms), settings.place());
}

}  // namespace qk::checkpoint
