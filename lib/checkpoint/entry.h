// What a container yields, and what a writer's rules make of it.
#pragma once

#include <qkernels.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lib/core/dtype.h"

namespace qk::checkpoint {

class MappedFile;

inline constexpr int64_t kMaxTensors = 1 << 20;
inline constexpr size_t kMaxNameBytes = 1024;

struct StoredTensor {
  std::string name;
  std::string type_name;
  DType type = DType::kNone;  // if it is one
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  // In a file it is at any address, and dense unless it is a slice of bytes. A host's is aligned,
  // may be on a device, and may be null.
  const char *data = nullptr;
  std::array<int64_t, 4> strides{};  // as in qk_tensor
  std::shared_ptr<const MappedFile> file = nullptr;
  // If set, it makes the int32 tensor that the type and shape describe from the file's bytes.
  std::function<std::vector<int32_t>()> repack = nullptr;
};

using Inventory = std::map<std::string, StoredTensor, std::less<>>;

// The fields of qk_pack_args that a checkpoint decides.
struct Packing {
  qk_layout layout = 0;
  int32_t bits = 0;
  int64_t group_size = 0;
  qk_zero_rule zero_rule = 0;
  qk_codebook codebook = 0;
  double residual_scale = 0;
  qk_code_type code_type = 0;
  int32_t group_rows = 0;
  qk_ggml_type ggml_type = 0;

  bool operator==(const Packing &) const = default;
};

// As qk_entry.
struct Entry {
  qk_entry_kind kind = QK_ENTRY_NONE;
  std::string name;
  std::string type_name;
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  Packing packing{};
  qk_x_precision x_precision = 0;
  // A layer's are those to be packed, under their names in the layout.
  std::vector<StoredTensor> tensors{};
  std::vector<std::vector<int64_t>> storage{};  // of those that no file holds
  std::string lacks_data{};                     // a tensor that the host gave only the shape of
  bool is_computed = true;                      // else it is only listed, and has no tensors

  static Entry of(StoredTensor tensor) {
    Entry entry{QK_ENTRY_TENSOR, tensor.name, tensor.type_name, tensor.shape, tensor.bytes};
    entry.lacks_data = tensor.data == nullptr ? tensor.name : "";
    entry.tensors.push_back(std::move(tensor));
    return entry;
  }
};

}  // namespace qk::checkpoint
