// Random tensors on the device, as a checkpoint would hold them for one matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "bench/options.h"
#include "bench/random.cuh"
#include "lib/import/ggml_types.h"

namespace qk::bench {

// Gives each block of random bytes a scale near this one, at one of its bytes.
static __global__ void set_block_scales(uint8_t *first, int block_bytes, int64_t blocks, DType type,
                                        float scale) {
  cuda::for_each_index(blocks, [&](int64_t i) {
    store_entry(first + i * block_bytes, type, 0, scale * (0.5F + uniform(i, 2)));
  });
}

class Checkpoint {
 public:
  Checkpoint(const Options &options, Shape shape, int bits, const ggml::Type *ggml_type = nullptr) {
    const auto [n, k] = shape;
    args_.flags = options.gated ? QK_WEIGHTS_GATED : 0;
    if (ggml_type != nullptr) {
      add_blocks(*ggml_type, n, k);
      return;
    }
    if (options.codebook) {
      args_.layout = QK_LAYOUT_QUIP;
      args_.codebook = QK_CODEBOOK_E8P12 + bits - 2;
      add("Qidxs", QK_INT64, n, k * bits / 64,
          random_array(DType::kUInt8, n * k * bits / 8, 0, 256, 1));
      bare_bytes_ = n * k * bits / 8;
      return;
    }
    args_.layout = QK_LAYOUT_PLAIN;
    args_.bits = bits;
    args_.code_type = options.format.code_type;
    args_.group_size = options.group_size_for(bits);
    const int64_t group_columns = args_.group_size > 0 ? args_.group_size : k;
    const int64_t groups = ceil_div(k, group_columns);
    const float codes = std::ldexp(1.0F, bits);
    const auto add_groups = [&](const char *name, qk_dtype type, float low, float high) {
      add(name, type, n, groups,
          random_array(DType{type}, n * groups, low, high, 10 + tensors_.size()));
      bare_bytes_ += n * groups * size_of(DType{type});
    };
    add("codes", QK_UINT8, n, k, random_codes(options, bits, n * k, 0, 1));
    bare_bytes_ = n * ceil_div(k * bits, 8);
    add("scales", options.scale_type(), n, groups, random_scales(options, bits, n, groups, 11));
    bare_bytes_ += n * groups * size_of(DType{options.scale_type()});
    if (options.scale_type() == QK_FLOAT8_E4M3) {
      add("row_factors", QK_FLOAT32, n, 1, random_array(DType::kFloat32, n, 0.9F, 1, 2));
    }
    if (options.zeros) {
      add_groups("zeros", QK_UINT8, 0, codes);
    }
    if (options.offsets) {
      add_groups("offsets", options.type, -0.01F, 0.01F);
    }
    if (options.activation_order) {
      add_shuffled_groups(k, group_columns);
    }
  }

  // Of the codes, scales, zero points and offsets, with nothing padded.
  [[nodiscard]] int64_t bare_bytes() const { return bare_bytes_; }

  [[nodiscard]] qk_weights *pack(qk_context *context) const {
    const qk_part part{.struct_size = sizeof part,
                       .tensor_count = static_cast<int32_t>(tensors_.size()),
                       .tensors = tensors_.data()};
    qk_pack_args args = args_;
    args.parts = &part;
    qk_weights *weights = nullptr;
    check_status(qk_pack_weights(context, &args, nullptr, &weights));
    return weights;
  }

  void move_to_host() {
    for (qk_tensor &tensor : tensors_) {
      auto &host =
          on_host_.emplace_back(tensor.shape[0] * (tensor.rank == 2 ? tensor.shape[1] : 1) *
                                size_of(DType{tensor.dtype}));
      check(cudaMemcpy(host.data(), tensor.data, host.size(), cudaMemcpyDefault));
      tensor.data = host.data();
    }
  }

 private:
  void add(const char *name, qk_dtype type, int64_t rows, int64_t columns, DeviceMemory memory) {
    tensors_.push_back({sizeof(qk_tensor), type, name, memory.get(), 2, {rows, columns}, {}});
    on_device_.push_back(std::move(memory));
  }

  void add_blocks(const ggml::Type &type, int64_t n, int64_t k) {
    args_.layout = QK_LAYOUT_GGUF;
    args_.ggml_type = type.id;
    bare_bytes_ = n * type.row_bytes(k);
    add("weight", QK_UINT8, n, type.row_bytes(k),
        random_array(DType::kUInt8, bare_bytes_, 0, 256, 1));
    const auto set = [&](int at, float scale) {
      set_block_scales<<<4096, 256>>>(static_cast<uint8_t *>(tensors_.back().data) + at, type.bytes,
                                      bare_bytes_ / type.bytes, type.scale_type, scale);
      check(cudaGetLastError());
    };
    const float range = std::ldexp(0.1F, -type.scales.low.bits - type.scales.high.bits);
    set(type.scale_at, range / traits_of(format_named(type.format)).largest_value);
    if (type.has_offsets()) {
      set(type.offset_at, type.is_two_level() ? range / 2 : -range / 2);
    }
  }

  void add_shuffled_groups(int64_t k, int64_t group_columns) {
    g_idx_.resize(k);
    for (int64_t column = 0; column < k; ++column) {
      g_idx_[column] = static_cast<int32_t>(column / group_columns);
    }
    std::shuffle(g_idx_.begin(), g_idx_.end(), std::mt19937(1));
    tensors_.push_back({sizeof(qk_tensor), QK_INT32, "g_idx", g_idx_.data(), 1, {k}, {}});
  }

  qk_pack_args args_{.struct_size = sizeof args_, .part_count = 1};
  int64_t bare_bytes_ = 0;
  std::vector<qk_tensor> tensors_;
  std::vector<DeviceMemory> on_device_;
  std::vector<std::vector<uint8_t>> on_host_;
  std::vector<int32_t> g_idx_;
};

}  // namespace qk::bench
