// Linear layers that share their input, with their results side by side. Where the library can, it
// stacks them into one product.
#pragma once

#include "folder.h"
#include "kernels.h"

class Linear {
 public:
  struct Module {
    std::string name;
    int64_t n;
  };

  Linear(const Device &device, Folder &folder, int64_t k, const std::vector<Module> &modules)
      : device_(&device), k_(k) {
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

    if (modules.size() > 1 && quantized.size() == modules.size()) {
      if (auto stacked = folder.pack(device, quantized)) {
        pieces_ = {{.n = n, .weights = stacked}};
        return;
      }
    }
    for (const auto &[name, rows] : modules) {  // their bits or their groups may differ
      Piece &piece = pieces_.emplace_back(Piece{.n = rows});
      if (!folder.has(name)) {
        piece.floats = device.upload(folder.floats(name + ".weight", {rows, k}));
      } else if (piece.weights = folder.pack(device, {name.c_str()}); !piece.weights) {
        throw std::runtime_error(name + ": " + qk_last_error());
      }
    }
  }

  // y = x * W^T + bias, or with `add`, y += that.
  void apply(const float *x, float *y, bool add = false) const {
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

  const Device *device_;
  int64_t k_;
  std::vector<Piece> pieces_;
  Floats bias_;
};
