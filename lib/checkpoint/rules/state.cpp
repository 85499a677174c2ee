// The state_dict() of qkernels.torch: what qk_unpack_weights writes, with each argument of packing
// as a tensor of one number. Users store these, so never change their meaning.

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/rules/evidence.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"
#include "lib/core/formats/code_type.h"
#include "lib/import/ggml_types.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kColumnsOfLatticeCode = 8;

constexpr auto kSigns =
    std::to_array<std::string_view>({"codes", "bits", "codebook_id", "code_type", "ggml_type"});
constexpr auto kOtherRoles =
    std::to_array<std::string_view>({"scales", "group_size", "resid_scale_override", "zeros",
                                     "offsets", "row_factors", "g_idx", "SU", "fuse_scales", "SV"});

struct Codebook {
  int64_t id;  // QuIP#'s own number
  qk_codebook value;
  const char *name;
};

constexpr std::array kCodebooks = {Codebook{7, QK_CODEBOOK_E8P12, "E8P12"},
                                   Codebook{18, QK_CODEBOOK_E8P12_RVQ3B, "E8P12RVQ3B"},
                                   Codebook{17, QK_CODEBOOK_E8P12_RVQ4B, "E8P12RVQ4B"}};

// 0 if the host gave no data.
int32_t take_integer(Module &module, std::string_view role) {
  const double value = module.take_number(role).value_or(0);
  require(value == std::trunc(value) && std::abs(value) <= INT32_MAX, module.name(), ".", role,
          " is ", value, ", but must be an integer of 32 bits");
  return static_cast<int32_t>(value);
}

Entry integer_layer(Module &module) {
  const StoredTensor &codes = module.take("codes", {DType::kUInt8}, {kAnySize, kAnySize}, "[n, k]");
  const int64_t n = codes.shape[0];
  const int64_t k = codes.shape[1];
  const int64_t groups = module.take("scales", kFloatTypes, {n, kAnySize}, "[n, groups]").shape[1];
  Packing packing{.layout = QK_LAYOUT_PLAIN, .bits = take_integer(module, "bits")};
  packing.group_size = module.has("group_size") ? take_integer(module, "group_size") : 0;
  const Grouping grouping{packing.group_size != 0 ? packing.group_size : k / groups,
                          module.has("g_idx")};
  std::string scheme = "qkernels, " + describe(packing.bits, grouping, !module.has("zeros"));
  module.take_if_there({"zeros", "offsets", "g_idx"});
  return module.layer(n, k, std::move(scheme), packing);
}

Entry float_layer(Module &module) {
  const StoredTensor &codes = module.take("codes", {DType::kUInt8}, {kAnySize, kAnySize}, "[n, k]");
  Packing packing{.layout = QK_LAYOUT_PLAIN, .code_type = take_integer(module, "code_type")};
  std::string scheme = "qkernels, float codes";
  if (packing.code_type != 0) {
    const auto &traits = traits_of(scalar_format(packing.code_type, 0));
    packing.bits = traits.bits;
    scheme = concat("qkernels, ", traits.name);
  }
  packing.group_size = module.has("group_size") ? take_integer(module, "group_size") : 0;
  module.take("scales");
  module.take_if_there({"row_factors", "g_idx"});
  return module.layer(codes.shape[0], codes.shape[1], std::move(scheme), packing);
}

// Its codes are the rows of a GGUF tensor, whose length only the type tells.
Entry gguf_layer(Module &module) {
  const Packing packing{.layout = QK_LAYOUT_GGUF, .ggml_type = take_integer(module, "ggml_type")};
  const ggml::Type *type = ggml::find_type(packing.ggml_type);
  require(type != nullptr && type->format != nullptr, module.name(), ".ggml_type is ",
          packing.ggml_type, ", but must be a type that the library computes");
  module.rename("codes", "weight");
  const StoredTensor &rows =
      module.take("weight", {DType::kUInt8}, {kAnySize, kAnySize}, "[n, bytes of a row]");
  require(rows.shape[1] % type->bytes == 0, module.name(), ".codes has rows of ", rows.shape[1],
          " bytes, but blocks of ", type->name, " have ", type->bytes);
  return module.layer(rows.shape[0], rows.shape[1] / type->bytes * type->columns,
                      concat("qkernels, ", type->name), packing);
}

Entry codebook_layer(Module &module) {
  const StoredTensor &codes =
      module.take("codes", {DType::kInt32}, {kAnySize, kAnySize}, "[n, k / 8]");
  Packing packing{.layout = QK_LAYOUT_QUIP};
  std::string scheme = "qkernels, a codebook";
  if (const auto id = module.take_number("codebook_id")) {
    const auto *codebook = std::ranges::find_if(
        kCodebooks, [&](const Codebook &one) { return static_cast<double>(one.id) == *id; });
    require(codebook != kCodebooks.end(), module.name(), ".codebook_id is ", *id,
            ", but must be 7, 18 or 17");
    packing.codebook = codebook->value;
    scheme = concat("qkernels, ", codebook->name);
  }
  if (module.has("resid_scale_override")) {
    packing.residual_scale = module.take_number("resid_scale_override").value_or(0);
    require(std::isfinite(packing.residual_scale), module.name(), ".resid_scale_override is ",
            packing.residual_scale, ", but must be finite");
  }
  module.take_if_there({"SU", "SV", "fuse_scales"});
  return module.layer(codes.shape[0], codes.shape[1] * kColumnsOfLatticeCode, std::move(scheme),
                      packing);
}

class State final : public Rules {
 public:
  // One of these names alone may be chance.
  [[nodiscard]] bool claims(const Module &module) const override {
    const auto is_there = [&](std::string_view role) { return module.has(role); };
    const auto signs = std::ranges::count_if(kSigns, is_there);
    return signs > 0 && signs + std::ranges::count_if(kOtherRoles, is_there) > 1;
  }

  Entry layer(Module &module) const override {
    if (module.has("codebook_id")) {
      return codebook_layer(module);
    }
    if (module.has("ggml_type")) {
      return gguf_layer(module);
    }
    return module.has("code_type") ? float_layer(module) : integer_layer(module);
  }
};

}  // namespace

std::unique_ptr<const Rules> state_rules() { return std::make_unique<State>(); }

}  // namespace qk::checkpoint
