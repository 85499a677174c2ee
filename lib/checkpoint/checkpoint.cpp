#include "lib/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>

#include "lib/checkpoint/files.h"
#include "lib/checkpoint/rules/rules.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

std::set<std::string> modules_in(const Inventory &inventory) {
  std::set<std::string> modules;
  for (const auto &[name, tensor] : inventory) {
    if (const size_t dot = name.rfind('.'); dot != std::string::npos) {
      modules.insert(name.substr(0, dot));
    }
  }
  return modules;
}

std::vector<Entry> take_layers(const Config &config, Inventory &inventory, const OnHost &on_host,
                               Warnings &warnings) {
  const Rules *rules = config.rules();
  if (rules != nullptr) {
    for (const std::string &name : modules_in(inventory)) {
      Module module(name, inventory, on_host, warnings);
      rules->unstack(module);
    }
  }
  const std::unique_ptr<const Rules> saved = state_rules();  // which need no config
  std::vector<Entry> layers;
  for (const std::string &name : modules_in(inventory)) {
    Module module(name, inventory, on_host, warnings);
    if (rules != nullptr && rules->claims(module)) {
      layers.push_back(rules->layer(module));
    } else if (saved->claims(module)) {
      layers.push_back(saved->layer(module));
      layers.back().x_precision = rules != nullptr ? rules->x_precision_of(name) : 0;
    }
  }
  return layers;
}

Entry as_entry(StoredTensor tensor, const Config &config) {
  const auto ends_name = [name = "." + tensor.name](std::string_view end) {
    return name.ends_with(end);
  };
  require(std::ranges::none_of(kEndsOfQuantized, ends_name), tensor.name,
          " is quantized, but no config describes such a layer, in ", config.place());
  return Entry::of(std::move(tensor));
}

// With each number padded, so that layer 2 sorts before layer 10.
std::string sort_key(std::string_view name) {
  constexpr size_t kWidth = 9;
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    key.append(digits == 0 ? 0 : kWidth - std::min(kWidth, digits), '0');
    key += name.substr(0, std::max<size_t>(digits, 1));
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

std::vector<Entry> in_natural_order(std::vector<Entry> entries) {
  std::multimap<std::string, Entry *> order;
  for (Entry &entry : entries) {
    order.emplace(sort_key(entry.name), &entry);
  }
  std::vector<Entry> sorted;
  sorted.reserve(entries.size());
  for (const auto &[key, entry] : order) {
    sorted.push_back(std::move(*entry));
  }
  return sorted;
}

// In a file. A slice lies between the rows of another.
int64_t extent_of(const StoredTensor &tensor) {
  const int64_t stride = tensor.strides[0];
  return stride == 0 ? tensor.bytes
                     : (tensor.shape[0] - 1) * stride + tensor.bytes / tensor.shape[0];
}

qk_tensor view_of(const StoredTensor &tensor) {
  qk_tensor view{};
  view.struct_size = sizeof view;
  view.name = tensor.name.c_str();
  view.data = const_cast<char *>(tensor.data);
  const bool is_typed = tensor.type != DType::kNone;
  view.dtype = is_typed ? static_cast<qk_dtype>(tensor.type) : QK_UINT8;
  std::vector<int64_t> shape = is_typed ? tensor.shape : std::vector{tensor.bytes};
  while (shape.size() > Tensor::kMaxRank) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  view.rank = std::ssize(shape);
  std::ranges::copy(shape, view.shape);
  std::ranges::copy(tensor.strides, view.strides);
  return view;
}

}  // namespace

Checkpoint::Checkpoint(std::shared_ptr<const Config> config, Inventory inventory,
                       const OnHost &on_host, Warnings warnings)
    : config_(std::move(config)), warnings_(std::move(warnings)) {
  std::vector<Entry> entries = take_layers(*config_, inventory, on_host, warnings_);
  const bool is_of_files = !inventory.empty() && inventory.begin()->second.file != nullptr;
  if (is_of_files && entries.empty() && config_->rules() != nullptr) {
    warnings_.add("no layer", config_->place() + " describes quantized layers, but there is none");
  }
  for (auto &[name, tensor] : inventory) {
    entries.push_back(as_entry(std::move(tensor), *config_));
  }
  list(std::move(entries));
}

Checkpoint::Checkpoint(std::shared_ptr<const Config> config, std::vector<Entry> entries,
                       Warnings warnings)
    : config_(std::move(config)), warnings_(std::move(warnings)) {
  list(std::move(entries));
}

void Checkpoint::list(std::vector<Entry> entries) {
  entries_ = in_natural_order(std::move(entries));
  for (const Entry &entry : entries_) {
    by_name_[entry.name] = &entry;
  }
  for (const std::string &text : warnings_.texts()) {
    warning_texts_.push_back(text.c_str());
  }
}

const Entry *Checkpoint::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::span<const qk_tensor> Checkpoint::describe(const Entry &entry) const {
  if (!entry.is_computed) {
    fail(QK_UNSUPPORTED, entry.name, " is ", entry.type_name, ", which qkernels does not compute");
  }
  require(entry.lacks_data.empty(), entry.name, " cannot be described, since ", entry.lacks_data,
          " was attached with NULL data");
  require(entry.bytes > 0, entry.name, " is empty, which a qk_tensor cannot be");
  for (const StoredTensor &tensor : entry.tensors) {
    if (tensor.file != nullptr) {
      tensor.file->require_unchanged();
    }
  }
  const std::scoped_lock lock(mutex_);
  Description &description = descriptions_[&entry];
  if (description.users == 0) {
    Description fresh;
    for (const StoredTensor &tensor : entry.tensors) {
      qk_tensor &view = fresh.views.emplace_back(view_of(tensor));
      if (tensor.repack) {
        view.data = fresh.repacked.emplace_back(tensor.repack()).data();
      } else if (!is_aligned(view.data, size_of(DType{view.dtype}))) {
        view.data = fresh.copies.emplace_back(tensor.data, tensor.data + tensor.bytes).data();
        tensor.file->evict(tensor.data, tensor.bytes);
      }
    }
    description = std::move(fresh);
  }
  ++description.users;
  return description.views;
}

void Checkpoint::release(const Entry &entry) const {
  const std::scoped_lock lock(mutex_);
  const auto found = descriptions_.find(&entry);
  require(found != descriptions_.end() && found->second.users > 0, entry.name,
          " is released more often than it was described");
  if (--found->second.users == 0) {
    descriptions_.erase(found);
    for (const StoredTensor &tensor : entry.tensors) {
      if (tensor.file != nullptr) {
        tensor.file->evict(tensor.data, extent_of(tensor));
      }
    }
  }
}

}  // namespace qk::checkpoint
