// Each writer's rules. They sort its settings into those that are applied, harmless or refused, and
// warn of any other. They are null if the settings quantize no weights.
#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "lib/checkpoint/module.h"
#include "lib/checkpoint/schemes.h"
#include "lib/checkpoint/settings.h"

namespace qk::checkpoint {

// How the names end of tensors that hold codes or their scales, and must never pass for ordinary
// ones.
inline constexpr auto kEndsOfQuantized = std::to_array<std::string_view>(
    {".qweight", ".weight_packed", ".Qidxs", "_scale_inv", "weight_scale_2", "_proj_weight_scale",
     "up_proj_scale", "down_proj_scale", "_proj_packed", "_proj_blocks", ".absmax"});

std::unique_ptr<const Rules> gptq_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> awq_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> auto_round_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> compressed_tensors_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> fp8_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> modelopt_rules(Settings settings, Warnings &warnings);
std::unique_ptr<const Rules> gpt_oss_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> bitsandbytes_rules(const Settings &settings, Warnings &warnings);
std::unique_ptr<const Rules> quip_rules(const Settings &settings, const Settings &model,
                                        Warnings &warnings);
std::unique_ptr<const Rules> state_rules();

// AutoGPTQ, GPTQModel, AutoAWQ and auto-round each write the others' tensors with their own
// settings, so one reader of settings serves them all.
Schemes read_qweight_settings(const Settings &settings, Warnings &warnings);

struct GptqWriter {
  int version = 1;
  int64_t gptqmodel_release = -1;  // its major version, if it is the writer
  int word_bits = 32;
};
std::unique_ptr<const Rules> gptq_rules(Schemes schemes, GptqWriter writer);
std::unique_ptr<const Rules> awq_rules(Schemes schemes);

}  // namespace qk::checkpoint
