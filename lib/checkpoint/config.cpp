#include "lib/checkpoint/config.h"

#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

// Every object of config.json that describes the quantization, the foremost first.
Settings quantization_settings(const Settings &model) {
  Settings settings;
  for (const Settings &owner : {model, model.section("text_config")}) {
    for (const std::string_view key : {"quantization_config", "compression_config"}) {
      if (owner.find(key).is_true()) {
        settings.fill_gaps(owner.find(key), owner.section(key).place());
      }
    }
  }
  return settings;
}

std::unique_ptr<const Rules> rules_of(const Settings &settings, std::string_view usual_method,
                                      Warnings &warnings) {
  const std::string_view method = settings.choice(
      settings.spelling({"quant_method", "method"}),
      {"gptq", "awq", "compressed-tensors", "auto-round", "intel/auto-round", "fp8", "modelopt",
       "modelopt_fp4", "modelopt_fp8", "modelopt_mixed", "mxfp4", "bitsandbytes"},
      usual_method);
  if (method == "gptq") {
    return gptq_rules(settings, warnings);
  }
  if (method == "awq") {
    return awq_rules(settings, warnings);
  }
  if (method == "compressed-tensors") {
    return compressed_tensors_rules(settings, warnings);
  }
  if (method == "fp8") {
    return fp8_rules(settings, warnings);
  }
  if (method.starts_with("modelopt")) {
    return modelopt_rules(settings, warnings);
  }
  if (method == "mxfp4") {
    return gpt_oss_rules(settings, warnings);
  }
  if (method == "bitsandbytes") {
    return bitsandbytes_rules(settings, warnings);
  }
  return auto_round_rules(settings, warnings);
}

}  // namespace

ConfigText::ConfigText(std::string_view bytes, std::string where) : place(std::move(where)) {
  require(bytes.size() <= kMaxJsonBytes, place, " has ", bytes.size(),
          " bytes, but may have at most ", kMaxJsonBytes);
  text = json_in_utf8(bytes, place);
}

Config::Config(ConfigText model, const std::vector<QuantizerFile> &others)
    : model_(std::move(model)) {
  documents_.emplace_back(model_.text, model_.place);
  const Settings top(root(), model_.place);
  weights_file_ = top.find("transformers_weights").text();
  if (top.has("quip_params")) {
    rules_ = quip_rules(top.section("quip_params"), top, warnings_);
    return;
  }
  Settings settings = quantization_settings(top);
  std::string_view usual_method;
  for (const auto &[file, method] : others) {
    settings.fill_gaps(documents_.emplace_back(file.text, file.place).root(), file.place);
    usual_method = usual_method.empty() ? method : usual_method;
  }
  if (settings.is_empty() && top.has("quant_method") && !top.has("model_type")) {
    settings = top;
  }
  if (const Json stem = settings.find("model_file_base_name");
      weights_file_.empty() && stem.is(QK_SETTING_TEXT)) {
    weights_file_ = concat(stem.text(), ".safetensors");
  }
  if (!settings.is_empty()) {
    rules_ = rules_of(settings, usual_method, warnings_);
  }
}

}  // namespace qk::checkpoint
