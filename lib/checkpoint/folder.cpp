#include "lib/checkpoint/folder.h"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>

#include "lib/checkpoint/files.h"
#include "lib/checkpoint/safetensors.h"
#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

constexpr std::string_view kSuffix = ".safetensors";
constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kUsualIndex = "model.safetensors.index.json";
constexpr std::string_view kAdapter = "adapter_model.safetensors";

// STEM-NUMBER-of-COUNT.safetensors. The two numbers need not be equally wide.
struct ShardName {
  std::string_view stem;
  std::string_view number;
  std::string_view count;

  [[nodiscard]] std::string sibling(int64_t other) const {
    std::string digits = std::to_string(other);
    const size_t width = number.starts_with('0') ? number.size() : 0;
    digits.insert(0, width - std::min(width, digits.size()), '0');
    return concat(stem, "-", digits, "-of-", count, kSuffix);
  }
};

// Takes `before` and the digits after it off the end of the text.
std::string_view cut_number(std::string_view &text, std::string_view before) {
  const std::string_view digits = text.substr(text.find_last_not_of("0123456789") + 1);
  text.remove_suffix(digits.size());
  if (!text.ends_with(before)) {
    return {};
  }
  text.remove_suffix(before.size());
  return digits;
}

std::optional<ShardName> as_shard(std::string_view name) {
  name.remove_suffix(kSuffix.size());
  const std::string_view count = cut_number(name, "-of-");
  const std::string_view number = cut_number(name, "-");
  if (count.empty() || number.empty()) {
    return std::nullopt;
  }
  return ShardName{name, number, count};
}

int64_t value_of(std::string_view digits) {
  int64_t value = INT64_MAX;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

void add(Inventory &inventory, StoredTensor tensor) {
  const std::string &path = tensor.file->path();
  require(std::ssize(inventory) < kMaxTensors, "with ", path, " there are more than ", kMaxTensors,
          " tensors");
  const auto [place, is_new] = inventory.try_emplace(tensor.name);
  if (!is_new) {
    fail(QK_INVALID_ARGUMENT, tensor.name, " is in both ", place->second.file->path(), " and ",
         path, "; remove one");
  }
  place->second = std::move(tensor);
}

// Sorted. libstdc++'s directory_iterator would end the process if memory ran out.
std::vector<std::string> visible_names(const std::string &path) {
  const std::unique_ptr<DIR, int (*)(DIR *)> folder(opendir(path.c_str()), closedir);
  std::vector<std::string> names;
  while (folder != nullptr) {
    errno = 0;  // by which the end is told from a failure
    const dirent *file = readdir(folder.get());
    if (file == nullptr) {
      break;
    }
    if (file->d_name[0] != '.') {
      names.emplace_back(file->d_name);
    }
  }
  const int error = errno;
  require(error != ENOTDIR && error != ENOENT, path, " is not a folder");
  require(error == 0, "cannot read ", path, ": ", std::generic_category().message(error));
  std::ranges::sort(names);
  return names;
}

}  // namespace

Folder::Folder(std::string path) : path_(std::move(path)), names_(visible_names(path_)) {
  if (const auto files = ending_in(".gguf"); !files.empty() && ending_in(kSuffix).empty()) {
    fail(QK_INVALID_ARGUMENT, path_,
         " has no .safetensors file; for GGUF, name the file itself, as in ",
         path_of(files.front()));
  }
}

bool Folder::has(std::string_view name) const { return std::ranges::binary_search(names_, name); }

std::string Folder::path_of(std::string_view name) const {
  return std::filesystem::path(path_) / name;
}

std::vector<std::string> Folder::ending_in(std::string_view suffix) const {
  std::vector<std::string> found = names_;
  std::erase_if(
      found, [&](const std::string &name) { return !name.ends_with(suffix) || name == kAdapter; });
  return found;
}

ConfigText Folder::read_text(std::string_view name) const {
  const MappedFile file(path_of(name));
  return {file.bytes(), file.path()};
}

Config Folder::config() const {
  std::vector<QuantizerFile> others;
  for (const auto &[name, method] :
       {std::pair{"quantize_config.json", "gptq"}, std::pair{"quant_config.json", "awq"},
        std::pair{"quantization_config.json", ""}, std::pair{"hf_quant_config.json", "modelopt"}}) {
    if (has(name)) {
      others.push_back({read_text(name), method});
    }
  }
  const bool needs_model = has("config.json") || others.empty();
  return Config(needs_model ? read_text("config.json") : ConfigText("{}", path_), others);
}

void Folder::require_no_adapter() const {
  for (const std::string_view name : {kAdapter, std::string_view("adapter_config.json")}) {
    if (has(name)) {
      fail(QK_UNSUPPORTED, path_of(name),
           " belongs to an adapter, which the weights do not include; merge it into them first, "
           "or move it out of the folder");
    }
  }
}

Inventory Folder::tensors(const Config &config) const {
  require_no_rival_of(config.weights_file());
  if (has(kSingleFile) && !index_names(kSingleFile)) {
    require_single_file_alone();
    return all_of({std::string(kSingleFile)});
  }
  if (has(kUsualIndex)) {
    return indexed(kUsualIndex);
  }
  const std::vector<std::string> indexes = ending_in(".safetensors.index.json");
  if (indexes.size() > 1) {
    fail(QK_INVALID_ARGUMENT, path_, " has both ", indexes[0], " and ", indexes[1],
         ", which may be two models; remove one");
  }
  return indexes.empty() ? unindexed() : indexed(indexes[0]);
}

// Some writers put a few more tensors in a second file, and then an index names both.
bool Folder::index_names(std::string_view file) const {
  return has(kUsualIndex) && ending_in(kSuffix).size() > 1 &&
         std::ranges::any_of(read_index(kUsualIndex),
                             [&](const auto &place) { return place.second == file; });
}

// Some loaders take the file that the config names, and others the usual one.
void Folder::require_no_rival_of(const std::string &named) const {
  const std::string_view usual = has(kSingleFile) ? kSingleFile : kUsualIndex;
  std::error_code ignored;
  if (has(named) && has(usual) && !index_names(named) &&
      !std::filesystem::equivalent(path_of(named), path_of(usual), ignored)) {
    fail(QK_INVALID_ARGUMENT, path_, " has both ", usual, " and ", named,
         ", which its config names; they may be two models, so remove the older");
  }
}

// Saving a model does not remove the one that was there. An index whose shards are gone is
// harmless.
void Folder::require_single_file_alone() const {
  const std::vector<std::string> files = ending_in(kSuffix);
  const auto refuse = [&](const std::string &other) {
    fail(QK_INVALID_ARGUMENT, path_, " has both ", kSingleFile, " and ", other,
         ", which may be two models; remove the older");
  };
  if (files.size() > 1 && has(kUsualIndex)) {
    for (const auto &[tensor, file] : read_index(kUsualIndex)) {
      if (has(file)) {
        refuse(concat(kUsualIndex, " with the shard ", file));
      }
    }
  }
  for (const std::string &file : files) {
    if (const auto shard = as_shard(file); shard && shard->stem == "model") {
      refuse("the shard " + file);
    }
  }
}

std::map<std::string, std::string> Folder::read_index(std::string_view name) const {
  const ConfigText index = read_text(name);
  const JsonDocument document(index.text, index.place);
  std::map<std::string, std::string> places;
  for (const auto &[tensor, place] : document.root()["weight_map"].members()) {
    // The name is judged, not where a link leads: the Hub's cache keeps files behind links.
    std::string_view file = place.text();
    file.remove_prefix(file.starts_with("./") ? 2 : 0);
    if (file.empty() || file == "." || file == ".." ||
        file.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
      fail(QK_INVALID_ARGUMENT, index.place, " puts ", excerpt(tensor), " in ", place.quoted(),
           ", but may name only files of its folder");
    }
    places[std::string(tensor)] = file;
  }
  require(!places.empty(), index.place, " has no weight_map");
  return places;
}

// Like transformers, it takes what a shard holds and the index omits: that may be a layer's g_idx.
Inventory Folder::indexed(std::string_view index) const {
  const std::map<std::string, std::string> places = read_index(index);
  std::set<std::string_view> shards;
  for (const auto &[name, shard] : places) {
    shards.insert(shard);
  }
  Inventory inventory;
  for (const std::string_view shard : shards) {
    for (StoredTensor &tensor : read_safetensors(path_of(shard))) {
      if (const auto place = places.find(tensor.name);
          place == places.end() || place->second == shard) {
        add(inventory, std::move(tensor));
      }
    }
  }
  for (const auto &[name, shard] : places) {
    if (!inventory.contains(name)) {
      fail(QK_INVALID_ARGUMENT, path_of(index), " puts ", excerpt(name), " in ", shard,
           ", which has no such tensor");
    }
  }
  return inventory;
}

Inventory Folder::unindexed() const {
  const std::vector<std::string> files = ending_in(kSuffix);
  require(!files.empty(), path_,
          " has no .safetensors file; pickled weights (.bin, .pt) can run code and are never read, "
          "so convert those");
  // The numbers that each series of shards has, by its stem and count.
  std::map<std::pair<std::string_view, std::string_view>, std::map<int64_t, ShardName>> all_series;
  for (const std::string &file : files) {
    if (const auto shard = as_shard(file)) {
      all_series[{shard->stem, shard->count}].emplace(value_of(shard->number), *shard);
    }
  }
  for (const auto &[key, series] : all_series) {
    const ShardName &first = series.begin()->second;
    for (int64_t number = 1; number <= value_of(first.count); ++number) {
      require(series.contains(number), path_of(first.sibling(number)), " is missing");
    }
  }
  return all_of(files);
}

Inventory Folder::all_of(const std::vector<std::string> &files) const {
  Inventory inventory;
  for (const std::string &file : files) {
    for (StoredTensor &tensor : read_safetensors(path_of(file))) {
      add(inventory, std::move(tensor));
    }
  }
  return inventory;
}

}  // namespace qk::checkpoint
