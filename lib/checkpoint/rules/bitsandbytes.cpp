// bitsandbytes in 4 bits. A layer's own tensors say everything.

#include "lib/import/bitsandbytes.h"

#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

class Bitsandbytes final : public Rules {
 public:
  [[nodiscard]] bool claims(const Module &module) const override {
    const StoredTensor *weight = module.find("weight");
    return module.has("weight.absmax") || module.has(QuantState::kNf4Name) ||
           module.has(QuantState::kFp4Name) || (weight != nullptr && size_of(weight->type) == 1);
  }

  Entry layer(Module &module) const override {
    const bool is_fp4 = module.has(QuantState::kFp4Name);
    const StoredTensor &json = module.take(is_fp4 ? QuantState::kFp4Name : QuantState::kNf4Name,
                                           {DType::kUInt8}, {kAnySize}, "text");
    const auto text = module.text(json);
    if (!text) {
      fail(QK_INVALID_ARGUMENT, json.name, " needs its data, which tells the layer's shape");
    }
    const QuantState state(*text, json.name);

    const StoredTensor &weight = module.take("weight");
    require(weight.bytes == ceil_div(state.n * state.k, 2), weight.name, " is ",
            type_and_shape(weight), ", but ", json.name, " has the shape [", state.n, ", ", state.k,
            "]");
    const bool is_nested = state.nested_block_size != 0;
    module.take("weight.absmax", {is_nested ? DType::kUInt8 : DType::kFloat32},
                {ceil_div(state.n * state.k, state.block_size)}, "[blocks]");
    module.take("weight.quant_map");
    if (is_nested) {
      module.take("weight.nested_absmax");
      module.take("weight.nested_quant_map");
    }
    return module.layer(state.n, state.k,
                        concat("bitsandbytes, ", is_fp4 ? "FP4" : "NF4", " in blocks of ",
                               state.block_size, is_nested ? ", nested" : ""),
                        {.layout = QK_LAYOUT_BITSANDBYTES, .group_size = state.block_size});
  }
};

}  // namespace

std::unique_ptr<const Rules> bitsandbytes_rules(const Settings &settings, Warnings &warnings) {
  for (const std::string_view name : {"load_in_8bit", "_load_in_8bit"}) {
    settings.refuse_if_set(name, "qkernels reads bitsandbytes only in 4 bits");
  }
  settings.warn_of_unknown(
      {"_load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage "
       "bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload "
       "llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold load_in_4bit "
       "load_in_8bit quant_method"},
      warnings);
  return std::make_unique<Bitsandbytes>();
}

}  // namespace qk::checkpoint
