// Linear layers that share their input, with their results side by side, and perhaps a norm before
// them and SwiGLU after. Where the library can, all of that is one call.
#pragma once

#include "folder.h"
#include "kernels.h"

class Linear {
 public:
  struct Module {
    std::string name;
    int64_t n;
  };

  struct Steps {
    Floats norm_gain;  // or null
    float norm_epsilon = 0;
    bool swiglu = false;  // the modules are a gate and up
  };

  Linear(const Device &device, Folder &folder, int64_t k, const std::vector<Module> &modules,
         Steps steps)
      : device_(&device), k_(k), steps_(std::move(steps)) {
    std::vector<const char *> quantized;
    std::vector<float> bias;
    int64_t n = 0;
    for (const auto &[name, rows] : modules) {
      if (folder.has(name)) {
        folder.claim(name, {rows, k});
        quantized.push_back(name.c_str());
      }
      if (folder.has(name + ".bias")) {
        const std::vector<float> own = folder.floats(name + ".bias", {rows});
        bias.resize(n);
        bias.insert(bias.end(), own.begin(), own.end());
      }
      n += rows;
    }
    if (!bias.empty()) {
      bias.resize(n);
      bias_ = device.upload(bias);
    }

    if (quantized.size() == modules.size()) {
      const auto stacked = folder.pack(device, quantized, steps_.swiglu ? QK_WEIGHTS_GATED : 0);
      if (stacked && !is_whole_layer(stacked.get())) {
        pieces_ = {{.n = n, .weights = stacked}};
        is_fused_ = true;
        return;
      }
    }
    normalized_ = device.allocate(k);
    for (const auto &[name, rows] : modules) {  // their bits or their groups may differ
      Piece &piece = pieces_.emplace_back(Piece{.n = rows});
      if (!folder.has(name)) {
        piece.floats = device.upload(folder.floats(name + ".weight", {rows, k}));
      } else if (piece.weights = folder.pack(device, {name.c_str()}); !piece.weights) {
        throw std::runtime_error(name + ": " + qk_last_error());
      }
    }
  }

  // y = swiglu(norm(x) * W^T + bias), or with `add`, y += that. y has room for every module's rows.
  void apply(const float *x, float *y, bool add = false) const {
    if (!is_fused_) {
      apply_apart(x, y, add);
      return;
    }
    const qk_gemm_args args{.struct_size = sizeof args,
                            .x_type = QK_FLOAT32,
                            .m = 1,
                            .x = x,
                            .y = y,
                            .bias = bias_.get(),
                            .addend = add ? y : nullptr,
                            .norm_gain = steps_.norm_gain.get(),
                            .norm_eps = steps_.norm_epsilon,
                            .activation = steps_.swiglu ? QK_ACTIVATION_SILU : 0};
    check(qk_gemm(pieces_.front().weights.get(), &args, device_->stream()));
  }

  // y = W[*index], for a single module that is a token table.
  void look_up(const int32_t *index, float *y) const {
    const Piece &table = pieces_.front();
    if (table.weights) {
      const qk_gather_args args{.struct_size = sizeof args,
                                .index_type = QK_INT32,
                                .index_count = 1,
                                .indices = index,
                                .y = y};
      check(qk_gather_rows(table.weights.get(), &args, device_->stream()));
    } else {
      copy_row(*device_, table.floats.get(), k_, index, y);
    }
  }

 private:
  struct Piece {
    int64_t n;
    std::shared_ptr<qk_weights> weights;  // or else
    Floats floats;
  };

  // QuIP#'s whole layers take neither a norm nor an activation.
  static bool is_whole_layer(const qk_weights *weights) {
    qk_weights_format format{.struct_size = sizeof format};
    check(qk_get_weights_format(weights, &format));
    return format.has_transforms != 0;
  }

  void apply_apart(const float *x, float *y, bool add) const {
    if (steps_.norm_gain) {
      rms_norm(*device_, x, steps_.norm_gain.get(), k_, steps_.norm_epsilon, normalized_.get());
      x = normalized_.get();
    }
    int64_t first = 0;
    for (const auto &[n, weights, floats] : pieces_) {
      const float *bias = bias_ ? bias_.get() + first : nullptr;
      const float *addend = add ? y + first : nullptr;
      if (weights) {
        const qk_gemm_args args{.struct_size = sizeof args,
                                .x_type = QK_FLOAT32,
                                .m = 1,
                                .x = x,
                                .y = y + first,
                                .bias = bias,
                                .addend = addend};
        check(qk_gemm(weights.get(), &args, device_->stream()));
      } else {
        multiply(*device_, floats.get(), n, k_, x, bias, addend, y + first);
      }
      first += n;
    }
    if (steps_.swiglu) {
      swiglu(*device_, y, first / 2);
    }
  }

  const Device *device_;
  int64_t k_;
  Steps steps_;
  bool is_fused_ = false;
  std::vector<Piece> pieces_;
  Floats bias_, normalized_;
};
