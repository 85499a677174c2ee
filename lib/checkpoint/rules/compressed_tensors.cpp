// compressed-tensors as llm-compressor writes it. A layer's tensors tell which format it has.

#include <algorithm>

#include "lib/checkpoint/rules/evidence.h"
#include "lib/checkpoint/rules/float_layers.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/core/weight_format.h"
#include "lib/import/codes.h"

namespace qk::checkpoint {
namespace {

const Words kFormats = {
    "pack-quantized",       "float-quantized",      "int-quantized",   "naive-quantized",
    "mxfp4-pack-quantized", "nvfp4-pack-quantized", "mixed-precision", "dense"};

// The tensors tell what `ignore` does, and a cache's scheme is attention's business.
constexpr std::string_view kKnown =
    "config_groups format global_compression_ratio ignore kv_cache_scheme moe_sparsity_config "
    "provider quant_method quantization_status sparsity_config transform_config version";
constexpr std::string_view kKnownInGroup =
    "format input_activations output_activations targets weights";
constexpr std::string_view kKnownInWeights =
    "actorder block_structure dynamic group_size num_bits observer observer_kwargs scale_dtype "
    "strategy symmetric type zp_dtype";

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
  const std::string_view strategy =
      weights.choice("strategy", {"group", "tensor_group", "channel", "tensor", "block"}, "group");
  weights.warn_of_unknown({kKnownInWeights}, warnings);
  const Json order = weights.find("actorder");
  const std::string name = lowercase(order.is(QK_SETTING_TEXT) ? order.text() : order.quoted());
  const ScaleBlock block =
      strategy == "block" ? read_scale_block(weights, "block_structure") : ScaleBlock{};
  return {
      .bits = weights.integer("num_bits", 8),
      .group_size = strategy.ends_with("group") ? weights.integer("group_size", 0) : block.columns,
      .symmetry = weights.boolean("symmetric", true) ? Symmetry::kSymmetric : Symmetry::kAsymmetric,
      .needs_g_idx = name == "group" || name == "dynamic" || name == "true",
      .is_float = weights.choice("type", {"int", "float"}, "int") == "float",
      .group_rows = block.rows};
}

// Our scales are dynamic and for each token, so integers lose no more than under the config's own,
// unless those have zero points or groups.
qk_x_precision read_inputs(const Settings &inputs) {
  const std::string type = lowercase(inputs.find("type").text());
  const std::string strategy = lowercase(inputs.find("strategy").text());
  if (inputs.integer("num_bits", 8) != 8) {
    return 0;
  }
  if (type == "float") {
    return QK_X_PRECISION_FP8;
  }
  const bool is_finer = !inputs.boolean("symmetric", true) || strategy.ends_with("group");
  return is_finer ? 0 : QK_X_PRECISION_INT8;
}

// Sorted, which is the order in which patterns count.
using Targets = std::map<std::string_view, Scheme>;

Schemes schemes_of(const Targets &targets, std::string place) {
  Schemes schemes(std::move(place));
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

struct Groups {
  Schemes with_weights;
  Schemes of_inputs_alone;
  bool have_activations;
};

Groups read_groups(const Settings &settings, Warnings &warnings) {
  Targets with_weights;
  Targets of_inputs_alone;
  bool have_activations = false;
  for (const auto &[name, group] : settings.sections("config_groups")) {
    group.choice("format", kFormats, "dense");
    group.warn_of_unknown({kKnownInGroup}, warnings);
    const bool has_weights = group.has("weights");
    const bool has_inputs = group.find("input_activations").is_true();
    const bool has_outputs = group.find("output_activations").is_true();
    Scheme scheme = has_weights ? read_weights(group.section("weights"), warnings) : Scheme{};
    scheme.x_precision = has_inputs ? read_inputs(group.section("input_activations")) : 0;
    if (has_outputs || (has_inputs && scheme.x_precision == 0)) {
      warn_of_activations(group, warnings);
    }
    have_activations |= has_inputs || has_outputs;
    for (const std::string_view target : group.texts("targets")) {
      (has_weights ? with_weights : of_inputs_alone)[target] = scheme;
    }
  }
  return {schemes_of(with_weights, settings.place()), schemes_of(of_inputs_alone, settings.place()),
          have_activations};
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

// Keeps the schemes that could have made the codes.
void require_kind(Candidates &schemes, const StoredTensor &codes, std::string_view kind,
                  const std::function<bool(const Scheme &)> &fits) {
  require(schemes.narrow(fits), codes.name, " is ", type_and_shape(codes), ", but no group in ",
          schemes.place(), " has ", kind);
}

Entry fp4_layer(Module &module, Candidates &schemes, const StoredTensor &codes) {
  const StoredTensor *scales = module.find("weight_scale");
  const bool is_nv = module.has("weight_global_scale") ||
                     (scales != nullptr && scales->type == DType::kFloat8E4M3);
  require_kind(schemes, codes, is_nv ? "NVFP4" : "MXFP4", [&](const Scheme &one) {
    return one.is_float && one.bits == 4 && one.group_size == (is_nv ? 16 : 32);
  });
  return is_nv ? nvfp4_layer(module, "compressed-tensors", "weight_packed", "weight_global_scale")
               : mxfp4_layer(module, "compressed-tensors");
}

// Narrower integers may be stored a byte each too.
Entry layer_of_bytes(Module &module, Candidates &schemes, const StoredTensor &codes) {
  const bool is_float = codes.type != DType::kInt8;
  require_kind(schemes, codes, is_float ? "8-bit floats" : "integers", [&](const Scheme &one) {
    return one.is_float == is_float && (!is_float || one.bits == 8);
  });
  // Nothing has checked the shape of a tensor of an unknown type, which byte_layer() refuses.
  const auto is_size = [](int64_t size) { return size >= 1 && size <= kMaxDimension; };
  if (const StoredTensor *scales = module.find("weight_scale");
      scales != nullptr && codes.shape.size() == 2 && std::ranges::all_of(codes.shape, is_size)) {
    schemes.narrow([&](const Scheme &one) {
      return has_scales_for({one.group_rows, one.group_size}, codes, *scales);
    });
  }
  const auto rows = schemes.agreed(&Scheme::group_rows);
  const auto columns = schemes.agreed(&Scheme::group_size);
  if (!rows || !columns) {
    fail(QK_INVALID_ARGUMENT, "neither the shapes of ", module.name(), " nor ", schemes.place(),
         " tell which weights share a scale");
  }
  require(
      schemes.agreed(&Scheme::symmetry) != Symmetry::kAsymmetric || module.has("weight_zero_point"),
      "the checkpoint has no ", module.name(), ".weight_zero_point, which its config calls for");
  if (*columns != QK_PER_CHANNEL && schemes.agreed(&Scheme::needs_g_idx).value_or(false)) {
    fail(QK_UNSUPPORTED, module.name(), " has activation order, which needs \"pack-quantized\"");
  }
  return byte_layer(module, "compressed-tensors", is_float ? DType::kFloat8E4M3 : DType::kInt8,
                    "weight_scale", {*rows, *columns});
}

class CompressedTensors final : public Rules {
 public:
  explicit CompressedTensors(Groups groups) : groups_(std::move(groups)) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    // A weight of floats is whole without its scales. One of any other type is not.
    const StoredTensor *weight = module.find("weight");
    return module.has("weight_packed") || module.has("weight_shape") ||
           (module.has("weight_scale") && (weight == nullptr || !is_float(weight->type))) ||
           (weight != nullptr && size_of(weight->type) == 1);
  }

  Entry layer(Module &module) const override {
    Candidates schemes(groups_.with_weights, module.name());
    Entry entry = any_layer(module, schemes);
    entry.x_precision = schemes.agreed(&Scheme::x_precision).value_or(0);
    return entry;
  }

  [[nodiscard]] qk_x_precision x_precision_of(std::string_view layer) const override {
    return groups_.of_inputs_alone.by_name(layer).value_or(Scheme{}).x_precision;
  }

 private:
  Entry any_layer(Module &module, Candidates &schemes) const {
    const StoredTensor *packed = module.find("weight_packed");
    if (packed != nullptr && packed->type == DType::kUInt8) {
      return fp4_layer(module, schemes, *packed);
    }
    const StoredTensor *weight = module.find("weight");
    return packed == nullptr && weight != nullptr && !is_float(weight->type)
               ? layer_of_bytes(module, schemes, *weight)
               : layer_of_words(module, schemes);
  }

  Entry layer_of_words(Module &module, Candidates &schemes) const {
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

    require_kind(schemes, packed, "integers by rows",
                 [](const Scheme &one) { return !one.is_float && one.group_rows == 0; });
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
    if (groups_.have_activations) {
      leave_out_activation_scales(module);
    }
    return module.layer(
        n, k, "compressed-tensors, " + scheme,
        {.layout = QK_LAYOUT_COMPRESSED_TENSORS, .bits = bits, .group_size = grouping.size});
  }

  Groups groups_;
};

}  // namespace

std::unique_ptr<const Rules> compressed_tensors_rules(const Settings &settings,
                                                      Warnings &warnings) {
  const std::string_view format = settings.choice("format", kFormats, "dense");
  settings.section("sparsity_config").choice("format", {"dense"}, "dense");
  require_fused_transforms(settings.section("transform_config"));
  if (settings.find("moe_sparsity_config").is_true()) {
    warnings.add("experts", settings.place() +
                                " has a moe_sparsity_config: the model has fewer experts than its "
                                "other settings say");
  }
  settings.warn_of_unknown({kKnown}, warnings);
  Groups groups = read_groups(settings, warnings);
  if (format != "dense") {
    return std::make_unique<CompressedTensors>(std::move(groups));
  }
  // Such a config may be about the cache alone. Otherwise its floats are still to be rounded.
  if (!groups.with_weights.distinct().empty()) {
    require(settings.has("format"), settings.place(), " has no format");
    settings.refuse("format", "the weights are still floats, so save the model compressed");
  }
  return nullptr;
}

}  // namespace qk::checkpoint
