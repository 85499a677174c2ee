// A Llama's hyperparameters, from config.json or GGUF's metadata. A setting that this engine does
// not compute is refused by name.
#pragma once

#include <cmath>
#include <numbers>

#include "folder.h"

class Config {
 public:
  int64_t width, inner, depth, vocabulary, heads, kv_heads, head_dim;
  float norm_epsilon;
  bool tied;
  bool is_gguf;
  bool rotates_neighbours = false;  // and not the two halves of a head
  std::vector<float> frequencies;   // of the rotary embedding, in radians a position
  std::set<int64_t> end_tokens;

  Config(Folder &folder, int64_t positions) : folder_(folder) {
    is_gguf = folder.setting("general.architecture").kind != QK_SETTING_NONE;
    is_gguf ? read_gguf(positions) : read_config_json(positions);
    require(heads % kv_heads == 0, "the number of key and value heads must divide that of heads");
    require(head_dim % 2 == 0, "the size of a head must be even");
  }

 private:
  void read_config_json(int64_t positions) {
    const std::string family = choice("model_type", {"llama", "mistral", "qwen2"}, "absent");
    choice("hidden_act", {"silu"}, "silu");
    width = size("hidden_size");
    inner = size("intermediate_size");
    depth = size("num_hidden_layers");
    vocabulary = size("vocab_size");
    heads = size("num_attention_heads");
    kv_heads = size("num_key_value_heads", heads);
    head_dim = size("head_dim", width / heads);
    norm_epsilon = static_cast<float>(number("rms_norm_eps", 1e-6));
    tied = folder_.setting("tie_word_embeddings").integer != 0;
    if (family == "mistral" || folder_.setting("use_sliding_window").integer != 0) {
      require(positions <= size("sliding_window", positions),
              "the tokens outrun sliding_window, which this engine does not compute");
    }
    require_causal("is_causal");
    read_frequencies();

    const qk_setting end = folder_.setting("eos_token_id");
    if (end.kind == QK_SETTING_INTEGER) {
      end_tokens.insert(end.integer);
    }
    for (int64_t i = 0; end.kind == QK_SETTING_LIST && i < end.integer; ++i) {
      end_tokens.insert(folder_.setting("eos_token_id/" + std::to_string(i)).integer);
    }
  }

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

    for (int64_t i = 0; i < head_dim / 2; ++i) {
      double frequency = frequency_of(i, theta);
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

  void read_gguf(int64_t positions) {
    // Mistral is a "llama" here, and llama.cpp's converter reorders the rows of its q and k.
    const std::string family = choice("general.architecture", {"llama", "qwen2"}, "absent");
    rotates_neighbours = family == "llama";
    const std::string attention = family + ".attention.";
    const std::string rope = family + ".rope.";
    width = size(family + ".embedding_length");
    inner = size(family + ".feed_forward_length");
    depth = size(family + ".block_count");
    heads = size(attention + "head_count");
    kv_heads = size(attention + "head_count_kv", heads);
    head_dim = size(attention + "key_length", width / heads);
    norm_epsilon = static_cast<float>(number(attention + "layer_norm_rms_epsilon"));
    tied = true;  // unless the file has a head
    const qk_entry table =
        folder_.entry(folder_.has("token_embd") ? "token_embd" : "token_embd.weight");
    require(table.rank == 2, "the file has no matrix token_embd.weight");
    vocabulary = table.shape[0];

    require(positions <= size(attention + "sliding_window", positions),
            "the tokens outrun sliding_window, which this engine does not compute");
    require_causal(attention + "causal");
    require(number(rope + "scaling.attn_factor", 1) == 1,
            rope + "scaling.attn_factor is not 1, which this engine does not compute");
    require(size(rope + "dimension_count", head_dim) == head_dim,
            rope + "dimension_count is not a whole head, which this engine does not compute");
    if (choice(rope + "scaling.type", {"none", ""}, "").empty()) {  // then a factor means linear
      for (const char *factor : {"scaling.factor", "scale_linear"}) {
        const double value = folder_.setting(rope + factor).number;
        require(value == 0 || value == 1,
                rope + factor + " is not 1, which this engine does not compute");
      }
    }
    // Llama 3's scaling comes as a divisor for each frequency.
    frequencies = folder_.has("rope_freqs.weight")
                      ? folder_.floats("rope_freqs.weight", {head_dim / 2})
                      : std::vector<float>(head_dim / 2, 1);
    for (int64_t i = 0; i < head_dim / 2; ++i) {
      frequencies[i] =
          static_cast<float>(frequency_of(i, number(rope + "freq_base", 1e4)) / frequencies[i]);
    }
    for (const char *name : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"}) {
      if (const qk_setting end = folder_.setting(name); end.kind == QK_SETTING_INTEGER) {
        end_tokens.insert(end.integer);
      }
    }
  }

  void require_causal(const std::string &name) const {
    const qk_setting causal = folder_.setting(name);
    require(causal.kind == QK_SETTING_NONE || causal.integer != 0,
            name + " is false, which this engine does not compute");
  }

  [[nodiscard]] double frequency_of(int64_t pair, double theta) const {
    return std::pow(theta, -2.0 * static_cast<double>(pair) / static_cast<double>(head_dim));
  }

  // These two need the setting unless it has a usual value.
  [[nodiscard]] double number(const std::string &name, double usual = 0) const {
    const qk_setting setting = folder_.setting(name);
    const double value = setting.kind == QK_SETTING_NONE ? usual : setting.number;
    require(value > 0, name + " must be a positive number in the model's settings");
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

  Folder &folder_;
};
