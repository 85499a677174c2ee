// The model: its layers under their names in a Hugging Face folder or in GGUF, and one step through
// them.
#pragma once

#include "config.h"
#include "linear.h"

class Llama {
 public:
  // With a cache for so many positions.
  Llama(const Device &device, Folder &folder, const Config &c, int64_t positions)
      : device_(device), config_(c), positions_(positions) {
    const auto linear = [&](int64_t k, const std::vector<Linear::Module> &modules,
                            Linear::Steps steps = {}) {
      return Linear(device, folder, k, modules, std::move(steps));
    };
    const auto norm = [&](const std::string &name, bool swiglu = false) -> Linear::Steps {
      return {device.upload(folder.floats(name + ".weight", {c.width})), c.norm_epsilon, swiglu};
    };
    const auto named = [&](const char *in_folder, const char *in_gguf) {
      return std::string(c.is_gguf ? in_gguf : in_folder);
    };
    const int64_t q = c.heads * c.head_dim;
    const int64_t kv = c.kv_heads * c.head_dim;
    for (int64_t i = 0; i < c.depth; ++i) {
      const auto own = [&](const char *in_folder, const char *in_gguf) {
        return named("model.layers.", "blk.") + std::to_string(i) + "." + named(in_folder, in_gguf);
      };
      layers_.push_back({
          .qkv = linear(c.width,
                        {{own("self_attn.q_proj", "attn_q"), q},
                         {own("self_attn.k_proj", "attn_k"), kv},
                         {own("self_attn.v_proj", "attn_v"), kv}},
                        norm(own("input_layernorm", "attn_norm"))),
          .output = linear(q, {{own("self_attn.o_proj", "attn_output"), c.width}}),
          .gate_up = linear(c.width,
                            {{own("mlp.gate_proj", "ffn_gate"), c.inner},
                             {own("mlp.up_proj", "ffn_up"), c.inner}},
                            norm(own("post_attention_layernorm", "ffn_norm"), /*swiglu=*/true)),
          .down = linear(c.inner, {{own("mlp.down_proj", "ffn_down"), c.width}}),
          .cache = device.allocate(positions * 2 * kv),
      });
    }
    // Of a tied table and head, the folder may have only one, which then serves as both.
    for (const std::string &name :
         {named("model.embed_tokens", "token_embd"), named("lm_head", "output")}) {
      if (!c.tied || folder.has(name) || folder.has(name + ".weight")) {
        ends_.push_back(
            linear(c.width, {{name, c.vocabulary}}, norm(named("model.norm", "output_norm"))));
      }
    }
    require(!ends_.empty(), "the folder has no model.embed_tokens");
    folder.require_all_claimed();

    frequencies_ = device.upload(c.frequencies);
    input_ = device.allocate<Input>(1);
    hidden_ = device.allocate(c.width);
    x_ = device.allocate(q);
    y_ = device.allocate(std::max({q + 2 * kv, 2 * c.inner, c.vocabulary}));
    scores_ = device.allocate(c.heads * positions);
    replay_ = device.record([this] { enqueue_step(); });
  }
  Llama(const Llama &) = delete;
  Llama &operator=(const Llama &) = delete;

  // The logits of the token after this one. Positions come in order, from 0.
  [[nodiscard]] std::vector<float> step(Input input) const {
    require(input.token >= 0 && input.token < config_.vocabulary,
            "token " + std::to_string(input.token) + " is outside the vocabulary");
    device_.copy(input_.get(), &input, 1);
    replay_();
    std::vector<float> logits(config_.vocabulary);
    device_.copy(logits.data(), y_.get(), config_.vocabulary);
    return logits;
  }

 private:
  struct Layer {
    Linear qkv, output, gate_up, down;
    Floats cache;
  };

  void enqueue_step() const {
    const Config &c = config_;
    float *hidden = hidden_.get();
    float *x = x_.get();
    float *y = y_.get();
    ends_.front().look_up(&input_->token, hidden);
    for (const Layer &layer : layers_) {
      layer.qkv.apply(hidden, y);
      attend(device_, {c.heads, c.kv_heads, c.head_dim, positions_, c.rotates_neighbours,
                       input_.get(), frequencies_.get(), y, layer.cache.get(), scores_.get(), x});
      layer.output.apply(x, hidden, /*add=*/true);
      layer.gate_up.apply(hidden, y);
      layer.down.apply(y, hidden, /*add=*/true);
    }
    ends_.back().apply(hidden, y);
  }

  const Device &device_;
  const Config &config_;
  int64_t positions_;
  std::vector<Layer> layers_;
  std::vector<Linear> ends_;  // the token table is the first, and the head the last
  std::shared_ptr<Input> input_;
  Floats frequencies_, hidden_, x_, y_, scores_;
  std::function<void()> replay_;
};
