// The settings of AutoGPTQ, GPTQModel, AutoAWQ and auto-round, and what transformers adds to them.

#include "lib/checkpoint/rules/rules.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kFloatBits = 16;  // what auto-round says of whatever it leaves alone

constexpr std::string_view kApplied =
    "backend bits checkpoint_format desc_act dynamic extra_config format group_size meta method "
    "model_file_base_name pack_dtype packing_format q_group_size quant_method static_groups sym "
    "version w_bit wbits zero_point";

constexpr std::string_view kRefused =
    "act_bits adapter data_type is_marlin_format rotation rotation_config "
    "rotation_configs spinquant_config super_bits";

// How the codes were chosen.
constexpr std::string_view kCalibration =
    "act_group_aware amp batch_size cache_block_outputs damp_auto_increment damp_percent dataset "
    "enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input fallback foem gptaq "
    "gradient_accumulate_steps hessian iters lr minmax_lr mock_quantization model_seqlen moe mse "
    "nsamples pad_token_id preprocessors scale_search_chunked_activations seqlen smooth smoother "
    "tokenizer train_bs true_sequential v2 v2_alpha weight_only";

// Which layers were quantized, which the tensors tell.
constexpr std::string_view kSelection =
    "block_name_to_quantize lm_head module_name_preceding_first_block modules_in_block_to_quantize "
    "modules_to_not_convert quant_block_list regex_config supported_types to_quant_block_names";

// The writer's own machine and kernels, attention, and details of what a refused setting turns on.
constexpr std::string_view kElsewhere =
    "act_data_type act_dynamic act_group_size act_sym auto_forward_data_parallel autoround_version "
    "calibration_data_device dense_vram_strategy dense_vram_strategy_devices device "
    "disable_exllama do_fuse exllama_config fuse_max_seq_len gc_mode low_gpu_mem_usage "
    "max_input_length model_name_or_path modules_to_fuse moe_vram_strategy "
    "moe_vram_strategy_devices offload_to_disk offload_to_disk_path pack_impl provider scale_dtype "
    "static_attention_dtype static_attention_granularity static_kv_dtype static_kv_granularity "
    "super_group_size use_cuda_fp16 use_exllama wait_for_submodule_finalizers";

void refuse_what_no_product_does(const Settings &settings) {
  for (const char *name : {"rotation", "rotation_config", "rotation_configs", "spinquant_config"}) {
    settings.refuse_if_set(name, "transforms around layers are not supported");
  }
  settings.refuse_if_set("adapter", "an adapter that corrects the layers is not supported");
  settings.refuse_if_set("super_bits", "quantized scales are not supported");
  if (settings.integer("act_bits", kFloatBits) < kFloatBits) {
    settings.refuse("act_bits", "only weights may be quantized");
  }
  if (settings.boolean("is_marlin_format", false)) {
    settings.refuse("is_marlin_format", "Marlin's layout is not supported");
  }
  settings.choice("data_type",
                  {"int", "int_sym", "int_asym", "int_sym_gptq", "rtn_int_sym", "opt_rtn_int_sym",
                   "opt_rtn_int_asym"},
                  "int");
}

Scheme read_scheme(const Settings &settings, Scheme scheme, Warnings &warnings) {
  refuse_what_no_product_does(settings);
  settings.warn_of_unknown({kApplied, kRefused, kCalibration, kSelection, kElsewhere}, warnings);
  scheme.bits = settings.integer(settings.spelling({"bits", "w_bit", "wbits"}), scheme.bits);
  scheme.group_size =
      settings.integer(settings.spelling({"group_size", "q_group_size"}), scheme.group_size);
  if (settings.has("sym") || settings.has("zero_point")) {
    const bool symmetric = settings.boolean("sym", !settings.boolean("zero_point", true));
    scheme.symmetry = symmetric ? Symmetry::kSymmetric : Symmetry::kAsymmetric;
  }
  // Static groups are made before the columns are put in activation order, so they stay in runs.
  scheme.needs_g_idx = settings.boolean("desc_act", scheme.needs_g_idx) &&
                       !settings.boolean("static_groups", false) &&
                       !settings.section("meta").boolean("static_groups", false);
  return scheme;
}

// A layout of its own for some layers would look like any other.
void require_same_layout(const Settings &overrides, const Settings &settings) {
  for (const char *name : {"checkpoint_format", "format", "version", "packing_format", "method"}) {
    if (overrides.has(name) &&
        lowercase(overrides.find(name).text()) != lowercase(settings.find(name).text())) {
      overrides.refuse(name, "all layers must have one layout");
    }
  }
}

}  // namespace

Schemes read_qweight_settings(const Settings &settings, Warnings &warnings) {
  Schemes schemes(settings.place());
  const Scheme usual = read_scheme(settings, {}, warnings);
  schemes.set_default(usual);
  const auto overridden = [&](const Settings &overrides) {
    require_same_layout(overrides, settings);
    return read_scheme(overrides, usual, warnings);
  };

  // GPTQModel's patterns. Those with "-:" name layers that were left in float.
  for (const auto &[key, overrides] : settings.sections("dynamic")) {
    if (!key.starts_with("-:")) {
      schemes.add_pattern(key.substr(key.starts_with("+:") ? 2 : 0), overridden(overrides));
    }
  }
  // auto-round's are names, or patterns that may match anywhere in a name.
  for (const auto &[key, overrides] : settings.sections("extra_config")) {
    if (overrides.integer("bits", usual.bits) >= kFloatBits) {
      continue;
    }
    if (key.find_first_of("\\^$*+?|([") == std::string_view::npos) {
      schemes.add_name(key, overridden(overrides));
    } else {
      schemes.add_pattern(".*(?:" + std::string(key) + ")", overridden(overrides));
    }
  }
  if (schemes.distinct().size() == 1) {
    settings.choice(settings.spelling({"bits", "w_bit", "wbits"}), {2, 3, 4, 8});
  }
  return schemes;
}

}  // namespace qk::checkpoint
