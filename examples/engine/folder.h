// A checkpoint, with the checks that only a model can make: that each entry has the shape that the
// model expects, and that none is left over.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdio>
#include <set>
#include <span>

#include "device.h"

class Folder {
 public:
  explicit Folder(const std::string &path) {
    qk_checkpoint *checkpoint = nullptr;
    check(qk_open_checkpoint(path.c_str(), nullptr, &checkpoint));
    checkpoint_.reset(checkpoint, qk_close_checkpoint);
    check(qk_get_checkpoint_info(checkpoint, &info_));
    for (const char *warning : std::span(info_.warnings, info_.warning_count)) {
      std::fprintf(stderr, "engine: warning: %s\n", warning);
    }
  }

  [[nodiscard]] qk_setting setting(const std::string &name) const {
    qk_setting setting{.struct_size = sizeof setting};
    check(qk_get_setting(checkpoint_.get(), name.c_str(), &setting));
    return setting;
  }

  [[nodiscard]] qk_entry entry(const std::string &name) const {
    qk_entry entry{.struct_size = sizeof entry};
    check(qk_find_entry(checkpoint_.get(), name.c_str(), &entry));
    return entry;
  }

  [[nodiscard]] bool has(const std::string &name) const {
    return entry(name).kind != QK_ENTRY_NONE;
  }

  // Notes that the model uses this entry.
  void claim(const std::string &name, const std::vector<int64_t> &shape) {
    const qk_entry found = entry(name);
    require(found.kind != QK_ENTRY_NONE, "the model has no " + name);
    require(std::ranges::equal(std::span(found.shape, found.rank), shape),
            name + " does not have the shape that the model's settings give it");
    claimed_.insert(name);
  }

  // An entry that the model does not use would have changed its results.
  void require_all_claimed() const {
    for (int64_t i = 0; i < info_.entry_count; ++i) {
      qk_entry entry{.struct_size = sizeof entry};
      check(qk_get_entry(checkpoint_.get(), i, &entry));
      const std::string name = entry.name;
      // The engine computes its own frequencies, and its cache is not quantized.
      const bool is_unneeded = name.ends_with("rotary_emb.inv_freq") ||
                               name.ends_with(".k_scale") || name.ends_with(".v_scale") ||
                               name.ends_with(".k_bias") || name.ends_with(".v_bias");
      require(claimed_.contains(name) || is_unneeded,
              "the model has " + name + ", which this engine does not compute");
    }
  }

  // Quantized layers, stacked by rows. Null if that fails; qk_last_error() then says why.
  [[nodiscard]] std::shared_ptr<qk_weights> pack(const Device &device,
                                                 const std::vector<const char *> &names,
                                                 uint64_t flags = 0) const {
    std::vector parts(names.size(), qk_part{.struct_size = sizeof(qk_part)});
    qk_pack_args args{.struct_size = sizeof args};
    qk_weights *weights = nullptr;
    if (qk_describe_layers(checkpoint_.get(), names.data(), static_cast<int32_t>(names.size()),
                           parts.data(), &args) != QK_OK) {
      return nullptr;
    }
    args.flags = flags;
    if (qk_pack_weights(device.context(), &args, device.stream(), &weights) != QK_OK) {
      return nullptr;
    }
    return {weights, qk_destroy_weights};
  }

  // Claims a tensor of any float type.
  std::vector<float> floats(const std::string &name, const std::vector<int64_t> &shape) {
    claim(name, shape);
    qk_tensor tensor{.struct_size = sizeof tensor};
    check(qk_describe_tensor(checkpoint_.get(), name.c_str(), &tensor));
    const int64_t bytes = entry(name).size;
    if (tensor.dtype == QK_FLOAT32) {
      const auto *first = static_cast<const float *>(tensor.data);
      return {first, first + bytes / 4};
    }
    require(tensor.dtype == QK_FLOAT16 || tensor.dtype == QK_BFLOAT16,
            name + " is " + entry(name).type_name + ", which this engine does not compute");
    std::vector<float> values(bytes / 2);
    std::ranges::transform(std::span(static_cast<const uint16_t *>(tensor.data), values.size()),
                           values.begin(), tensor.dtype == QK_FLOAT16 ? float16 : bfloat16);
    return values;
  }

 private:
  static float bfloat16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

  static float float16(uint32_t bits) {
    const uint32_t shifted = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    const bool finite = (bits & 0x7c00) != 0x7c00;
    return finite ? std::bit_cast<float>(shifted) * 0x1p112F  // the exponents' biases differ by 112
                  : std::bit_cast<float>(shifted | 0x7f800000);
  }

  std::shared_ptr<qk_checkpoint> checkpoint_;
  qk_checkpoint_info info_{.struct_size = sizeof(qk_checkpoint_info)};
  std::set<std::string> claimed_;
};
