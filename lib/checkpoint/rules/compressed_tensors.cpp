// compressed-tensors in its "pack-quantized" format, as llm-compressor writes it.

#include <algorithm>

#include "lib/checkpoint/rules/evidence.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/core/weight_format.h"
#include "lib/import/codes.h"

namespace qk::checkpoint {
namespace {

constexpr std::string_view kFormat = "pack-quantized";

// The tensors tell what `ignore` does, and a cache's scheme is attention's business.
constexpr std::string_view kKnown =
    "config_groups format global_compression_ratio ignore kv_cache_scheme moe_sparsity_config "
    "provider quant_method quantization_status sparsity_config transform_config version";
constexpr std::string_view kKnownInGroup =
    "format input_activations output_activations targets weights";
constexpr std::string_view kKnownInWeights =
    "actorder block_structure dynamic group_size num_bits observer observer_kwargs scale_dtype "
    "strategy symmetric type zp_dtype";

// They say how activations are rounded, and do not rescale them.
constexpr std::array<std::string_view, 5> kActivationRoles = {
    "input_scale", "input_zero_point", "input_global_scale", "output_scale", "output_zero_point"};

// A transform of a weight was applied before quantizing, and needs nothing now.
void require_fused_transforms(const Settings &transforms) {
  for (const auto &[name, group] : transforms.sections("config_groups")) {
    for (const auto &[item, use] : group.sections("apply")) {
      const std::string location = lowercase(use.find("location").text());
      if (location != "weight_input" && location != "weight_output") {
        fail(QK_UNSUPPORTED, "location in ", use.place(), " is ", use.find("location").quoted(),
             ": transforms around layers are not supported");
      }
    }
  }
}

Scheme read_weights(const Settings &weights, Warnings &warnings) {
  weights.choice("type", {"int"}, "int");
  const std::string_view strategy =
      weights.choice("strategy", {"group", "channel", "tensor"}, "group");
  weights.warn_of_unknown({kKnownInWeights}, warnings);
  const Json order = weights.find("actorder");
  const std::string name = lowercase(order.is(QK_SETTING_TEXT) ? order.text() : order.quoted());
  return {
      .bits = weights.integer("num_bits", 8),
      .group_size =
          strategy == "group" ? weights.integer("group_size", 0) : int64_t{QK_PER_CHANNEL},
      .symmetry = weights.boolean("symmetric", true) ? Symmetry::kSymmetric : Symmetry::kAsymmetric,
      .needs_g_idx = name == "group" || name == "dynamic" || name == "true"};
}

Schemes read_groups(const Settings &settings, Warnings &warnings) {
  std::map<std::string_view, Scheme> targets;  // sorted, which is the order in which patterns count
  for (const auto &[name, group] : settings.sections("config_groups")) {
    if (group.find("input_activations").is_true() || group.find("output_activations").is_true()) {
      warnings.add("activations", group.place() +
                                      " asks for quantized activations, but qkernels leaves them "
                                      "as they are, so results differ by that rounding");
    }
    group.choice("format", {kFormat, "dense"}, kFormat);
    group.warn_of_unknown({kKnownInGroup}, warnings);
    if (group.has("weights")) {
      const Scheme scheme = read_weights(group.section("weights"), warnings);
      for (const std::string_view target : group.texts("targets")) {
        targets[target] = scheme;
      }
    }
  }
  Schemes schemes(settings.place());
  for (const auto &[target, scheme] : targets) {
    if (target.starts_with("re:")) {
      schemes.add_pattern(target.substr(3), scheme);
    } else if (lowercase(target) == "linear" && !targets.contains("Embedding")) {
      schemes.set_default(scheme);
    } else {
      schemes.add_name(target, scheme);  // or a class, which a file does not tell
    }
  }
  return schemes;
}

// From weight_shape or, if the host gave no data, as the config implies.
int64_t take_k(Module &module, Candidates &schemes, const StoredTensor &packed, int64_t groups) {
  const StoredTensor &tensor = module.take("weight_shape", kIndexTypes, {2}, "n and k,");
  if (const auto shape = module.integers(tensor)) {
    const int64_t k = shape->back();
    require(shape->front() == packed.shape[0] && k >= 1 && k <= kMaxDimension, tensor.name,
            " holds ", shape->front(), " and ", k, ", but ", packed.name, " is ",
            type_and_shape(packed));
    return k;
  }
  const auto room = [&](int64_t bits) {
    return packed.shape[1] * kStreamWordBits / std::clamp<int64_t>(bits, 1, kStreamWordBits);
  };
  schemes.narrow(
      [&](const Scheme &one) { return makes_groups(one.group_size, room(one.bits), groups); });
  return room(schemes.agreed(&Scheme::bits).value_or(schemes.any().bits));
}

// Returns whether the layer is symmetric.
bool take_zero_points(Module &module, Candidates &schemes, int bits, int64_t n, int64_t groups) {
  constexpr std::string_view kRole = "weight_zero_point";
  const StoredTensor *found = module.find(kRole);
  if (found == nullptr && schemes.agreed(&Scheme::symmetry) != Symmetry::kAsymmetric) {
    return true;
  }
  if (found != nullptr && found->type == DType::kInt8) {  // counted from the middle
    const StoredTensor &zeros = module.take(kRole);
    const auto values =
        zeros.bytes == 0 || zeros.shape.size() > 2 ? std::nullopt : module.integers(zeros);
    if (!values) {
      return false;
    }
    const auto [least, most] = std::ranges::minmax(*values);
    const int common = static_cast<int>(least) + (1 << (bits - 1));
    return settle_symmetry(module, schemes, zeros, bits,
                           least == most ? std::optional(common) : std::nullopt);
  }
  const StoredTensor &zeros =
      module.take(kRole, {DType::kInt32}, {ceil_div(n * bits, kStreamWordBits), groups},
                  "[n * bits / 32, groups]");
  auto stored = module.words(zeros);
  if (!stored) {
    return false;
  }
  const Matrix words = dense_matrix(stored->data(), DType::kInt32, zeros.shape[0], groups);
  return settle_symmetry(module, schemes, zeros, bits,
                         common_zero_point(words.transposed(), bits, n, QK_ZERO_RULE_NONE));
}

class CompressedTensors final : public Rules {
 public:
  CompressedTensors(Schemes schemes, bool has_activation_scales)
      : schemes_(std::move(schemes)), has_activation_scales_(has_activation_scales) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    // A weight of floats is whole without its scales. One of any other type is not.
    const StoredTensor *weight = module.find("weight");
    return module.has("weight_packed") || module.has("weight_shape") ||
           (module.has("weight_scale") && (weight == nullptr || !is_float(weight->type)));
  }

  Entry layer(Module &module) const override {
    const StoredTensor &packed =
        module.take("weight_packed", {DType::kInt32}, {kAnySize, kAnySize}, "[n, k * bits / 32]");
    const int64_t n = packed.shape[0];
    const StoredTensor *found = module.find("weight_scale");
    const bool is_per_tensor =
        found != nullptr && is_float(found->type) && found->bytes == size_of(found->type);
    const StoredTensor &scales =
        is_per_tensor ? module.take("weight_scale")
                      : module.take("weight_scale", kFloatTypes, {n, kAnySize}, "[n, groups]");
    const int64_t groups = is_per_tensor ? 1 : scales.shape[1];

    Candidates schemes(schemes_, module.name());
    const int64_t k = take_k(module, schemes, packed, groups);
    const auto fits = [&](int64_t bits) {
      return ceil_div(k * bits, kStreamWordBits) == packed.shape[1];
    };
    const int bits = settle_bits(module, schemes, packed, fits, fits);
    const Grouping grouping =
        settle_groups(module, schemes, "weight_g_idx", MinusOne::kMarksPlaceholder, k, groups);
    std::string scheme =
        describe(bits, grouping, take_zero_points(module, schemes, bits, n, groups));
    if (const size_t at = scheme.find("channel"); is_per_tensor && at != std::string::npos) {
      scheme.replace(at, std::string_view("channel").size(), "tensor");
    }
    for (const std::string_view role : kActivationRoles) {
      if (has_activation_scales_ && module.has(role)) {
        module.leave_out(module.take(role));
      }
    }
    return module.layer(
        n, k, "compressed-tensors, " + scheme,
        {.layout = QK_LAYOUT_COMPRESSED_TENSORS, .bits = bits, .group_size = grouping.size});
  }

 private:
  Schemes schemes_;
  bool has_activation_scales_;
};

}  // namespace

std::unique_ptr<const Rules> compressed_tensors_rules(const Settings &settings,
                                                      Warnings &warnings) {
  const std::string_view format =
      settings.choice("format", {kFormat, "mixed-precision", "dense"}, "dense");
  settings.section("sparsity_config").choice("format", {"dense"}, "dense");
  require_fused_transforms(settings.section("transform_config"));
  if (settings.find("moe_sparsity_config").is_true()) {
    warnings.add("experts", settings.place() +
                                " has a moe_sparsity_config: the model has fewer experts than its "
                                "other settings say");
  }
  settings.warn_of_unknown({kKnown}, warnings);
  Schemes schemes = read_groups(settings, warnings);
  if (format != "dense") {
    return std::make_unique<CompressedTensors>(std::move(schemes), warnings.has("activations"));
  }
  // Such a config may be about the cache alone. Otherwise its floats are still to be rounded.
  if (!schemes.distinct().empty()) {
    settings.choice("format", {kFormat, "mixed-precision"});
  }
  return nullptr;
}

}  // namespace qk::checkpoint
