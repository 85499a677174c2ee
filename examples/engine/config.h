// A Llama's hyperparameters, from config.json. A setting that this engine does not compute is
// refused by name.
#pragma once

#include <cmath>
#include <numbers>

#include "folder.h"

class Config {
 public:
  int64_t width, inner, depth, vocabulary, heads, kv_heads, head_dim;
  float norm_epsilon;
  bool tied;
  std::vector<float> frequencies;  // of the rotary embedding, in radians a position
  std::set<int64_t> end_tokens;

  Config(const Folder &folder, int64_t positions) : folder_(folder) {
    const std::string family = choice("model_type", {"llama", "mistral", "qwen2"}, "absent");
    choice("hidden_act", {"silu"}, "silu");
    width = size("hidden_size");
    inner = size("intermediate_size");
    depth = size("num_hidden_layers");
    vocabulary = size("vocab_size");
    heads = size("num_attention_heads");
    kv_heads = size("num_key_value_heads", heads);
    head_dim = size("head_dim", width / heads);
    require(heads % kv_heads == 0, "num_key_value_heads must divide num_attention_heads");
    require(head_dim % 2 == 0, "head_dim must be even");
    norm_epsilon = static_cast<float>(number("rms_norm_eps", 1e-6));
    tied = folder.setting("tie_word_embeddings").integer != 0;
    if (family == "mistral" || folder.setting("use_sliding_window").integer != 0) {
      require(positions <= size("sliding_window", positions),
              "the tokens outrun sliding_window, which this engine does not compute");
    }
    read_frequencies();

    const qk_setting end = folder.setting("eos_token_id");
    if (end.kind == QK_SETTING_INTEGER) {
      end_tokens.insert(end.integer);
    }
    for (int64_t i = 0; end.kind == QK_SETTING_LIST && i < end.integer; ++i) {
      end_tokens.insert(folder.setting("eos_token_id/" + std::to_string(i)).integer);
    }
  }

 private:
  void read_frequencies() {
    // Before transformers 5, rope_theta stood alone and the rest were in rope_scaling.
    const bool old = folder_.setting("rope_scaling").kind != QK_SETTING_NONE;
    const std::string rope = old ? "rope_scaling/" : "rope_parameters/";
    const std::set<std::string> known = {"default", "llama3"};
    const std::string type =
        choice(rope + "rope_type", known, choice(rope + "type", known, "default"));
    require(number(rope + "partial_rotary_factor", number("partial_rotary_factor", 1)) == 1,
            "partial_rotary_factor is not 1, which this engine does not compute");
    const double theta = number(rope + "rope_theta", number("rope_theta", 1e4));

    for (int64_t i = 0; i < head_dim; i += 2) {
      double frequency = std::pow(theta, -static_cast<double>(i) / static_cast<double>(head_dim));
      if (type == "llama3") {  // slows the waves that turn few times in the original context
        const double turns =
            number(rope + "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
        const double low = number(rope + "low_freq_factor");
        const double high = number(rope + "high_freq_factor");
        frequency *= std::lerp(1 / number(rope + "factor"), 1.0,
                               std::clamp((turns - low) / (high - low), 0.0, 1.0));
      }
      frequencies.push_back(static_cast<float>(frequency));
    }
  }

  // These two need the setting unless it has a usual value.
  [[nodiscard]] double number(const std::string &name, double usual = 0) const {
    const qk_setting setting = folder_.setting(name);
    const double value = setting.kind == QK_SETTING_NONE ? usual : setting.number;
    require(value > 0, name + " must be a positive number in config.json");
    return value;
  }

  [[nodiscard]] int64_t size(const std::string &name, int64_t usual = 0) const {
    const double value = number(name, static_cast<double>(usual));
    require(value == std::floor(value) && value <= 0x1p24, name + " must be an integer up to 2^24");
    return static_cast<int64_t>(value);
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): it is also called for the check alone
  std::string choice(const std::string &name, const std::set<std::string> &known,
                     const std::string &usual) const {
    const char *text = folder_.setting(name).text;
    std::string value = text != nullptr ? text : usual;
    require(known.contains(value), name + " is " + value + ", which this engine does not compute");
    return value;
  }

  const Folder &folder_;
};
