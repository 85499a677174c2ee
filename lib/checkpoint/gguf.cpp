#include "lib/checkpoint/gguf.h"

#include <filesystem>
#include <iomanip>
#include <numeric>
#include <set>

#include "lib/checkpoint/gguf_file.h"
#include "lib/core/error.h"
#include "lib/import/ggml_types.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kQuantizationVersion = 2;  // older ones came before GGUF

// As llama-gguf-split ends the name of a part. `index` counts from 0.
std::string part_suffix(int64_t index, int64_t count) {
  return concat(std::setfill('0'), "-", std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".gguf");
}

// The first part's metadata, and the tensors of all.
GgufFile join_parts(const std::string &path, const GgufFile &given, Warnings &warnings) {
  const int64_t count = given.integer("split.count", 1);
  const int64_t own = given.integer("split.no", 0);
  require(own >= 0 && own < count && count <= UINT16_MAX, path, " is damaged: split.no is ", own,
          " and split.count is ", count);
  const std::string suffix = part_suffix(own, count);
  require(path.ends_with(suffix), path, " is one of ", count, " parts, so its name must end in ",
          suffix, " for the others to be found");
  GgufFile whole;
  for (int64_t index = 0; index < count; ++index) {
    const std::string other =
        path.substr(0, path.size() - suffix.size()) + part_suffix(index, count);
    GgufFile part = index == own ? given : read_gguf_file(other, warnings);
    require(part.integer("split.no", 0) == index && part.integer("split.count", 1) == count, other,
            " is not part ", index + 1, " of ", count, ", by its own metadata");
    if (index == 0) {
      whole = std::move(part);
    } else {
      std::ranges::move(part.tensors, std::back_inserter(whole.tensors));
    }
    require(std::ssize(whole.tensors) <= kMaxTensors, "with ", other, " there are more than ",
            kMaxTensors, " tensors");
  }
  const int64_t stated = whole.integer("split.tensors.count", std::ssize(whole.tensors));
  require(stated == std::ssize(whole.tensors), "the parts of ", path, " have ",
          whole.tensors.size(), " tensors, but split.tensors.count is ", stated);
  return whole;
}

// A layer for the matrix, or one for each of a stack, as other writers store experts.
void add_layers(std::vector<Entry> &entries, const StoredTensor &tensor, qk_ggml_type type) {
  constexpr std::string_view kRole = ".weight";
  const std::string name =
      tensor.name.substr(0, tensor.name.size() - (tensor.name.ends_with(kRole) ? kRole.size() : 0));
  std::vector<int64_t> shape = tensor.shape;
  shape.insert(shape.begin(), 2 - std::min<size_t>(shape.size(), 2), 1);
  const auto matrix = shape.end() - 2;
  const bool is_stack = matrix != shape.begin();
  const int64_t count = std::accumulate(shape.begin(), matrix, int64_t{1}, std::multiplies());
  require(count > 0 && count <= tensor.bytes, tensor.name, " is quantized, but has no weights");
  require(count <= kMaxTensors - std::ssize(entries), "with the ", count, " matrices of ",
          tensor.name, " there are more than ", kMaxTensors, " entries");

  const ggml::Type *known = ggml::find_type(type);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t bytes = tensor.bytes / count;
    Entry &layer = entries.emplace_back(Entry{QK_ENTRY_LAYER,
                                              is_stack ? concat(name, ".", index) : name,
                                              tensor.type_name,
                                              {matrix, shape.end()},
                                              bytes});
    layer.packing.layout = QK_LAYOUT_GGUF;
    layer.packing.ggml_type = type;
    if (known == nullptr || known->format == nullptr) {
      layer.is_computed = false;
      continue;
    }
    layer.tensors.push_back({.name = "weight",
                             .type_name = "uint8",
                             .type = DType::kUInt8,
                             .shape = {matrix[0], known->row_bytes(matrix[1])},
                             .bytes = bytes,
                             .data = tensor.data + index * bytes,
                             .file = tensor.file});
  }
}

}  // namespace

bool names_gguf(const std::string &path) {
  std::error_code unreadable;  // reading it will say so
  const auto status = std::filesystem::status(path, unreadable);
  return is_regular_file(status) || (!is_directory(status) && path.ends_with(".gguf"));
}

GgufModel read_gguf(const std::string &path, Warnings &warnings) {
  GgufFile file = read_gguf_file(path, warnings);
  if (file.integer("split.count", 1) > 1) {
    file = join_parts(path, file, warnings);
  }
  if (const int64_t version = file.integer("general.quantization_version", kQuantizationVersion);
      version > kQuantizationVersion) {
    fail(QK_UNSUPPORTED, "general.quantization_version in ", path, " is ", version,
         ", but qkernels reads only the blocks of version ", kQuantizationVersion);
  }

  GgufModel model{std::move(file.metadata), {}};
  for (auto &[tensor, quantized_as] : file.tensors) {
    if (quantized_as) {
      add_layers(model.entries, tensor, *quantized_as);
    } else {
      model.entries.push_back(Entry::of(std::move(tensor)));
    }
  }
  std::set<std::string_view> names;
  for (const Entry &entry : model.entries) {
    require(names.insert(entry.name).second, path, " has two tensors for the name ", entry.name);
  }
  return model;
}

}  // namespace qk::checkpoint
