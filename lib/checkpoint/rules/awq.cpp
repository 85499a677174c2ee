// AWQ in its "gemm" version, as AutoAWQ, GPTQModel and auto-round write it.

#include "lib/checkpoint/rules/evidence.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

constexpr int kBits = 4;
constexpr int64_t kRowsPerWord = 8;

class Awq final : public Rules {
 public:
  explicit Awq(Schemes schemes) : schemes_(std::move(schemes)) {}

  [[nodiscard]] bool claims(const Module &module) const override {
    const bool is_layer = module.has("qweight") || module.has("qzeros");
    if (!is_layer && module.has("scales") && !module.has("codes")) {
      module.warnings().add("activation",
                            module.name() +
                                ".scales is AWQ's scaling of an activation: the model "
                                "must divide that module's output by it");
    }
    return is_layer;
  }

  Entry layer(Module &module) const override {
    const StoredTensor &qweight =
        module.take("qweight", {DType::kInt32}, {kAnySize, kAnySize}, "[k, n / 8]");
    const int64_t k = qweight.shape[0];
    const int64_t n = qweight.shape[1] * kRowsPerWord;
    const int64_t groups =
        module.take("scales", kFloatTypes, {kAnySize, n}, "of a 4-bit layer, [groups, n]").shape[0];
    const StoredTensor &qzeros =
        module.take("qzeros", {DType::kInt32}, {groups, qweight.shape[1]}, "[groups, n / 8]");

    Candidates schemes(schemes_, module.name());
    const auto is_usual = [](int64_t bits) { return bits == kBits; };
    settle_bits(module, schemes, qweight, is_usual, is_usual);
    const Grouping grouping = settle_runs(module, schemes, k, groups);
    // Nothing else vouches for k, and lost rows must not pass for a short last group.
    require(groups == 1 || k % grouping.size % kRowsPerWord == 0, qweight.name, " has ", k,
            " rows, which do not fill its groups of ", grouping.size);

    bool is_symmetric = schemes.any().symmetry == Symmetry::kSymmetric;
    if (auto stored = module.words(qzeros)) {
      const Matrix words = dense_matrix(stored->data(), DType::kInt32, groups, qzeros.shape[1]);
      is_symmetric = settle_symmetry(module, schemes, qzeros, kBits,
                                     common_zero_point(words, kBits, n, QK_ZERO_RULE_NONE));
    }
    return module.layer(n, k, "AWQ, " + describe(kBits, grouping, is_symmetric),
                        {.layout = QK_LAYOUT_AWQ, .bits = kBits, .group_size = grouping.size});
  }

 private:
  Schemes schemes_;
};

}  // namespace

std::unique_ptr<const Rules> awq_rules(Schemes schemes) {
  return std::make_unique<Awq>(std::move(schemes));
}

std::unique_ptr<const Rules> awq_rules(const Settings &settings, Warnings &warnings) {
  settings.choice(settings.spelling({"bits", "w_bit", "wbits"}), {kBits});
  settings.unanimous_choice({"version", "checkpoint_format", "format"}, {"gemm"}, "gemm",
                            "the version of AWQ");
  if (lowercase(settings.find("backend").text()) == "llm-awq") {
    settings.refuse("backend", "that layout is not supported");
  }
  return awq_rules(read_qweight_settings(settings, warnings));
}

}  // namespace qk::checkpoint
