#include "lib/checkpoint/module.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/checkpoint/files.h"
#include "lib/core/error.h"
#include "lib/core/weight_format.h"

namespace qk::checkpoint {
namespace {

std::string listed(const std::vector<int64_t> &sizes) {
  std::string text;
  for (const int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (size == kAnySize ? "any" : std::to_string(size));
  }
  return "[" + text + "]";
}

}  // namespace

std::string type_and_shape(const StoredTensor &tensor) {
  return tensor.type_name + " " + listed(tensor.shape);
}

Module::Module(std::string name, Inventory &inventory, const OnHost &on_host, Warnings &warnings)
    : inventory_(inventory), on_host_(on_host), warnings_(warnings) {
  entry_.kind = QK_ENTRY_LAYER;
  entry_.name = std::move(name);
}

StoredTensor *Module::find(std::string_view role) const {
  const auto found = inventory_.find((name() + ".").append(role));
  return found == inventory_.end() ? nullptr : &found->second;
}

StoredTensor &Module::take(std::string_view role) {
  auto node = inventory_.extract((name() + ".").append(role));
  require(!node.empty(), "the checkpoint has no ", name(), ".", role,
          ", which its config or the layer's other tensors call for");
  StoredTensor &tensor = taken_.emplace_back(std::move(node.mapped()));
  entry_.bytes += tensor.bytes;
  if (tensor.data == nullptr) {
    entry_.lacks_data = tensor.name;
  }
  return tensor;
}

StoredTensor &Module::take(std::string_view role, std::initializer_list<DType> types,
                           std::initializer_list<int64_t> shape, std::string_view meaning) {
  StoredTensor &tensor = take(role);
  const auto fits = [](int64_t size, int64_t wanted) {
    return wanted == kAnySize ? size >= 1 && size <= kMaxDimension : size == wanted;
  };
  if (std::ranges::count(types, tensor.type) == 0 ||
      !std::ranges::equal(tensor.shape, shape, fits)) {
    std::string names;
    for (const DType type : types) {
      names += concat(names.empty() ? "" : " or ", type);
    }
    fail(QK_INVALID_ARGUMENT, tensor.name, " is ", type_and_shape(tensor), ", but must be ", names,
         " ", meaning, " = ", listed(shape));
  }
  return tensor;
}

void Module::take_if_there(std::initializer_list<std::string_view> roles) {
  for (const std::string_view role : roles) {
    if (has(role)) {
      take(role);
    }
  }
}

void Module::leave_out(const StoredTensor &taken) { left_out_.push_back(&taken); }

void Module::add(std::string_view role, std::vector<int64_t> values) {
  const std::vector<int64_t> &kept = entry_.storage.emplace_back(std::move(values));
  taken_.push_back({.name = (name() + ".").append(role),
                    .type_name = "int64",
                    .type = DType::kInt64,
                    .shape = {std::ssize(kept)},
                    .bytes = std::ssize(kept) * size_of(DType::kInt64),
                    .data = reinterpret_cast<const char *>(kept.data())});
}

void Module::put(std::string_view role, StoredTensor tensor) {
  const std::string origin = std::exchange(tensor.name, (name() + ".").append(role));
  require(std::ssize(inventory_) < kMaxTensors, "with the slices of ", origin,
          " there are more than ", kMaxTensors, " tensors");
  const auto [place, is_new] = inventory_.try_emplace(tensor.name, tensor);
  require(is_new, "the checkpoint has both ", origin, " and ", place->first);
}

void Module::rename(std::string_view role, std::string_view new_role) {
  if (auto node = inventory_.extract((name() + ".").append(role))) {
    put(new_role, std::move(node.mapped()));
  }
}

template <typename Element>
std::optional<std::vector<Element>> Module::elements(const StoredTensor &tensor) const {
  if (tensor.data == nullptr) {
    return std::nullopt;
  }
  std::vector<Element> values(tensor.bytes / sizeof(Element));
  if (tensor.file != nullptr) {
    std::memcpy(values.data(), tensor.data, tensor.bytes);
    tensor.file->evict(tensor.data, tensor.bytes);
    return values;
  }
  const int64_t columns = tensor.shape.size() == 2 ? tensor.shape[1] : 1;
  const auto index = [&](int64_t i) {
    return i / columns * tensor.strides[0] + i % columns * tensor.strides[1];
  };
  const auto *from = static_cast<const Element *>(
      on_host_(tensor.data, (index(std::ssize(values) - 1) + 1) * int64_t{sizeof(Element)}));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = from[index(i)];
  }
  return values;
}

std::optional<std::vector<int32_t>> Module::words(const StoredTensor &tensor) const {
  return tensor.repack ? tensor.repack() : elements<int32_t>(tensor);
}

std::optional<std::vector<int64_t>> Module::integers(const StoredTensor &tensor) const {
  if (tensor.type == DType::kInt64) {
    return elements<int64_t>(tensor);
  }
  const auto widened = [](const auto &narrow) {
    return narrow ? std::optional(std::vector<int64_t>(narrow->begin(), narrow->end()))
                  : std::nullopt;
  };
  return tensor.type == DType::kInt8 ? widened(elements<int8_t>(tensor)) : widened(words(tensor));
}

std::optional<std::string> Module::text(const StoredTensor &tensor) const {
  const auto letters = elements<char>(tensor);
  return letters ? std::optional(std::string(letters->begin(), letters->end())) : std::nullopt;
}

std::optional<double> Module::take_number(std::string_view role) {
  const StoredTensor &tensor = take(role);
  leave_out(tensor);
  const auto first = [](const auto &values) {
    return values ? std::optional<double>(values->front()) : std::nullopt;
  };
  if (tensor.shape.empty() || tensor.shape == std::vector<int64_t>{1}) {
    if (tensor.type_name == "float64") {
      return first(elements<double>(tensor));
    }
    if (tensor.type == DType::kFloat32) {
      return first(elements<float>(tensor));
    }
    if (std::ranges::count(kIndexTypes, tensor.type) != 0) {
      return first(integers(tensor));
    }
  }
  fail(QK_INVALID_ARGUMENT, tensor.name, " is ", type_and_shape(tensor),
       ", but must be one number of 32 or 64 bits");
}

Entry Module::layer(int64_t n, int64_t k, std::string scheme, const Packing &packing) {
  const std::string prefix = name() + ".";
  for (auto other = inventory_.lower_bound(prefix);
       other != inventory_.end() && other->first.starts_with(prefix); ++other) {
    // All but the first are for an engine that quantizes its cache of keys and values.
    const std::string_view role = std::string_view(other->first).substr(prefix.size());
    if (role != "bias" && role != "k_scale" && role != "v_scale" && role != "k_bias" &&
        role != "v_bias") {
      fail(QK_UNSUPPORTED, other->first, " is not among the tensors that its config gives ", name(),
           " (", scheme, "), and may change what that layer computes");
    }
  }
  require(!inventory_.contains(name()), name(), " is both a tensor and a quantized layer");
  require(n >= 1 && n <= kMaxDimension && k >= 1 && k <= kMaxDimension, name(), " has n = ", n,
          " and k = ", k, ", but each must be from 1 to ", kMaxDimension);

  for (StoredTensor &tensor : taken_) {
    if (std::ranges::count(left_out_, &tensor) == 0) {
      if (tensor.type == DType::kNone || tensor.bytes == 0 ||
          tensor.shape.size() > Tensor::kMaxRank) {
        fail(QK_INVALID_ARGUMENT, tensor.name, " is ", type_and_shape(tensor),
             ", which no such layer holds");
      }
      tensor.name.erase(0, prefix.size());
      entry_.tensors.push_back(std::move(tensor));
    }
  }
  entry_.shape = {n, k};
  entry_.type_name = std::move(scheme);
  entry_.packing = packing;
  return std::move(entry_);
}

}  // namespace qk::checkpoint
