// GPTQ, as AutoGPTQ, GPTQModel, transformers and auto-round write it.

#include "lib/import/gptq.h"

#include <algorithm>
#include <charconv>

#include "lib/checkpoint/rules/evidence.h"
#include "lib/checkpoint/rules/gptq_words.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/import/codes.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kFirstGptqmodelWithoutCarry3 = 7;

int64_t gptqmodel_release(const Settings &settings) {
  constexpr std::string_view kPrefix = "gptqmodel:";
  for (const std::string_view quantizer : settings.section("meta").texts("quantizer")) {
    if (const std::string name = lowercase(quantizer); name.starts_with(kPrefix)) {
      const size_t digits = kPrefix.size() + (name[kPrefix.size()] == 'v' ? 1 : 0);
      int64_t release = -1;
      std::from_chars(name.data() + digits, name.data() + name.size(), release);
      return release;
    }
  }
  return -1;
}

int word_bits(const Settings &settings) {
  const std::string_view type = settings.choice("pack_dtype",
                                                {"int8", "int16", "int32", "int64", "torch.int8",
                                                 "torch.int16", "torch.int32", "torch.int64"},
                                                "int32");
  return std::stoi(std::string(type.substr(type.find("int") + 3)));
}

// Symmetric zero points are known, so they tell how they were stored, whatever the config says.
std::optional<qk_zero_rule> rule_if_symmetric(const Matrix &words, int bits, int64_t n) {
  for (const qk_zero_rule rule : {QK_ZERO_RULE_NONE, QK_ZERO_RULE_WRAP, QK_ZERO_RULE_CARRY3}) {
    if ((rule != QK_ZERO_RULE_CARRY3 || bits == 3) &&
        common_zero_point(words, bits, n, rule) == 1 << (bits - 1)) {
      return rule;
    }
  }
  return std::nullopt;
}

void warn_of_lost_zeros(Module &module, const StoredTensor &qzeros, const Matrix &words, int bits,
                        int64_t n) {
  std::vector<uint8_t> zeros(n);
  for (int64_t group = 0; group < words.rows && !module.warnings().has("lost zeros"); ++group) {
    read_gptq_zero_points(words.slice(group, 1), bits, QK_ZERO_RULE_WRAP,
                          dense_matrix(zeros.data(), DType::kUInt8, n, 1));
    if (std::ranges::count(zeros, 0) != 0) {
      module.warnings().add("lost zeros",
                            qzeros.name +
                                " holds a zero point of 0 in GPTQ v1 form. AutoGPTQ overwrites the "
                                "neighbours of such a value when it saves, so some weights may be "
                                "wrong");
    }
  }
}

class Gptq final : public Rules {
 public:
  Gptq(Schemes schemes, GptqWriter writer) : schemes_(std::move(schemes)), writer_(writer) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    return module.has("qweight") || module.has("qzeros");
  }

  Entry layer(Module &module) const override {
    const bool has_other_words = repack_gptq_words(module, writer_.word_bits);
    const StoredTensor &qweight =
        module.take("qweight", {DType::kInt32}, {kAnySize, kAnySize}, "[k * bits / 32, n]");
    const int64_t stream_bits = qweight.shape[0] * kStreamWordBits;
    const int64_t n = qweight.shape[1];
    const int64_t groups =
        module.take("scales", kFloatTypes, {kAnySize, n}, "[groups, n]").shape[0];
    StoredTensor &qzeros =
        module.take("qzeros", {DType::kInt32}, {groups, kAnySize}, "[groups, n * bits / 32]");

    Candidates schemes(schemes_, module.name());
    const auto fits = [&](int64_t bits) {
      return ceil_div(n * bits, kStreamWordBits) == qzeros.shape[1] && stream_bits % bits == 0;
    };
    // The width gives k, so something else must vouch for that k.
    const auto proves = [&](int64_t bits) {
      const StoredTensor *g_idx = module.find("g_idx");
      const int64_t k = stream_bits / bits;
      return g_idx != nullptr ? g_idx->shape == std::vector{k}
                              : groups > 1 && makes_groups(schemes.any().group_size, k, groups);
    };
    const int bits = settle_bits(module, schemes, qzeros, fits, proves);
    if (has_other_words) {
      repack_gptq_zeros(qzeros, writer_.word_bits, bits, stated_rule(bits));
    }
    const int64_t k = stream_bits / bits;
    const Grouping grouping =
        settle_groups(module, schemes, "g_idx", MinusOne::kIsRefused, k, groups);
    if (grouping.has_act_order && !schemes.narrow(&Scheme::needs_g_idx)) {
      module.warnings().add("order", module.name() + ".g_idx has an activation order, though " +
                                         schemes.place() + " has none; the tensor is followed");
    }
    const auto [rule, is_symmetric] = settle_zero_points(module, schemes, qzeros, bits, n);
    return module.layer(
        n, k,
        (rule == QK_ZERO_RULE_NONE ? "GPTQ v2, " : "GPTQ v1, ") +
            describe(bits, grouping, is_symmetric),
        {.layout = QK_LAYOUT_GPTQ, .bits = bits, .group_size = grouping.size, .zero_rule = rule});
  }

 private:
  [[nodiscard]] qk_zero_rule stated_rule(int bits) const {
    if (writer_.version == 2) {
      return QK_ZERO_RULE_NONE;
    }
    if (writer_.gptqmodel_release < 0) {
      return QK_ZERO_RULE_WRAP;
    }
    if (bits != 3) {
      return QK_ZERO_RULE_CARRY;
    }
    return writer_.gptqmodel_release < kFirstGptqmodelWithoutCarry3 ? QK_ZERO_RULE_CARRY3
                                                                    : QK_ZERO_RULE_WRAP;
  }

  // The rule, and whether the layer is symmetric.
  std::pair<qk_zero_rule, bool> settle_zero_points(Module &module, Candidates &schemes,
                                                   const StoredTensor &qzeros, int bits,
                                                   int64_t n) const {
    const qk_zero_rule rule = stated_rule(bits);
    auto stored = module.words(qzeros);
    if (!stored) {
      return {rule, schemes.any().symmetry != Symmetry::kAsymmetric};
    }
    const Matrix words =
        dense_matrix(stored->data(), DType::kInt32, qzeros.shape[0], qzeros.shape[1]);
    const int middle = 1 << (bits - 1);
    const std::optional<int> common = common_zero_point(words, bits, n, rule);
    if (common == middle) {
      return {rule, true};
    }
    if (const auto other = rule_if_symmetric(words, bits, n);
        other && schemes.agreed(&Scheme::symmetry) != Symmetry::kAsymmetric) {
      module.warnings().add(
          "version",
          concat(qzeros.name, " is not stored as GPTQ v", writer_.version, ", which ",
                 schemes.place(), " says. The layer is symmetric, so its zero point is ", middle));
      return {*other, true};
    }
    if (writer_.version == 1 && writer_.gptqmodel_release < 0) {
      warn_of_lost_zeros(module, qzeros, words, bits, n);
    }
    return {rule, settle_symmetry(module, schemes, qzeros, bits, common)};
  }

  Schemes schemes_;
  GptqWriter writer_;
};

}  // namespace

std::unique_ptr<const Rules> gptq_rules(Schemes schemes, GptqWriter writer) {
  return std::make_unique<Gptq>(std::move(schemes), writer);
}

std::unique_ptr<const Rules> gptq_rules(const Settings &settings, Warnings &warnings) {
  // To GPTQModel, `version` is one more spelling. Others put the number of their release there.
  const bool is_release = settings.find("version").text().find_first_of("0123456789") == 0 ||
                          !settings.find("version").is(QK_SETTING_TEXT);
  const std::string_view format =
      settings.unanimous_choice({"checkpoint_format", "format", is_release ? "format" : "version"},
                                {"gptq", "gptq_v2"}, "gptq", "the version of GPTQ");
  return gptq_rules(read_qweight_settings(settings, warnings),
                    {format == "gptq" ? 1 : 2, gptqmodel_release(settings), word_bits(settings)});
}

}  // namespace qk::checkpoint
