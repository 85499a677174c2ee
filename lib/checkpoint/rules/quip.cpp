// QuIP#: layers of lattice codes between two Hadamard transforms.

#include <algorithm>

#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"
#include "lib/core/weight_format.h"

namespace qk::checkpoint {
namespace {

constexpr std::string_view kQuipSettings =
    "codebook codebook_version codesz fused idx_dtype lora_rank model_version ocs_down_size "
    "outlier_channel_split packsz rescale_wh resid_scale_override train_mode";

class Quip final : public Rules {
 public:
  Quip(const Settings &settings, Settings model)
      : name_(settings.choice("codebook", {"E8P12", "E8P12RVQ3B", "E8P12RVQ4B"})),
        is_rescaled_(settings.boolean("rescale_WH", false)),
        model_(std::move(model)) {
    packing_.layout = QK_LAYOUT_QUIP;
    packing_.codebook = name_ == "E8P12"        ? QK_CODEBOOK_E8P12
                        : name_ == "E8P12RVQ3B" ? QK_CODEBOOK_E8P12_RVQ3B
                                                : QK_CODEBOOK_E8P12_RVQ4B;
    packing_.residual_scale = std::max(settings.number("resid_scale_override", 0), 0.0);
    settings.choice("codebook_version", {packing_.codebook == QK_CODEBOOK_E8P12_RVQ3B ? 0 : 1}, 0);
  }

  [[nodiscard]] bool claims(const Module &module) const override {
    return module.has("Qidxs") || (module.has("SU") && !module.has("codes"));
  }

  Entry layer(Module &module) const override {
    const int64_t n =
        module.take("Qidxs", {DType::kInt64}, {kAnySize, kAnySize}, "[n, k * bits / 64]").shape[0];
    const int64_t k = module.take("SU", kFloatTypes, {kAnySize}, "[k]").shape[0];
    module.take("SV", kFloatTypes, {n}, "[n]");
    module.take("Wscale");
    module.take_if_there({"codebook_id"});
    if (is_rescaled_) {
      module.take("scaleWH", kFloatTypes, {k}, "[k]");
    }
    if (module.has("fuse_scales")) {
      module.take("fuse_scales");
      if (std::vector<int64_t> sizes = fused_rows(module.name()); !sizes.empty()) {
        module.add("fuse_sizes", std::move(sizes));
      }
    }
    return module.layer(n, k, "QuIP#, " + std::string(name_), packing_);
  }

 private:
  [[nodiscard]] int64_t size(std::string_view name, std::optional<int64_t> usual = {}) const {
    const int64_t value = model_.integer(name, usual);
    require(value >= 1 && value <= kMaxDimension, name, " in ", model_.place(), " is ", value,
            ", but must be from 1 to ", kMaxDimension);
    return value;
  }

  // Of each projection that a fused layer stands for, which only the model's config tells.
  [[nodiscard]] std::vector<int64_t> fused_rows(std::string_view layer) const {
    if (layer.ends_with(".upgate_proj")) {
      return {size("intermediate_size"), size("intermediate_size")};
    }
    if (!layer.ends_with(".qkv_proj")) {
      return {};
    }
    const int64_t heads = size("num_attention_heads");
    const int64_t head_size = size("head_dim", size("hidden_size") / heads);
    const int64_t shared = size("num_key_value_heads", heads) * head_size;
    return {heads * head_size, shared, shared};
  }

  std::string_view name_;
  bool is_rescaled_;
  Settings model_;
  Packing packing_;
};

}  // namespace

std::unique_ptr<const Rules> quip_rules(const Settings &settings, const Settings &model,
                                        Warnings &warnings) {
  auto rules = std::make_unique<Quip>(settings, model);
  settings.choice("model_version", {1}, 1);
  settings.choice("codesz", {8}, 8);
  settings.choice("idx_dtype", {"torch.int64"}, "torch.int64");
  settings.choice("lora_rank", {0}, 0);
  settings.refuse_if_set("outlier_channel_split", "duplicated columns are not supported");
  settings.warn_of_unknown({kQuipSettings}, warnings);
  return rules;
}

}  // namespace qk::checkpoint
