// Entry points that open checkpoints and describe what they hold.

#include "lib/checkpoint/checkpoint.h"

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/api/tensors.h"
#include "lib/checkpoint/folder.h"
#include "lib/checkpoint/gguf.h"
#include "lib/ops/operands.h"

using qk::require;
using qk::Warnings;
using qk::api::checked;
using qk::api::non_null;
using qk::api::write_struct;
using qk::checkpoint::Checkpoint;
using qk::checkpoint::Config;
using qk::checkpoint::Entry;
using qk::checkpoint::Inventory;

struct qk_checkpoint : qk::api::Tagged<qk::api::Kind::kCheckpoint> {
  template <typename... Contents>
  explicit qk_checkpoint(bool strict, Contents &&...contents)
      : checkpoint(std::forward<Contents>(contents)...), is_strict(strict) {
    if (is_strict && !checkpoint.warnings().empty()) {
      qk::fail(QK_INVALID_ARGUMENT, "strict is 1, and ", checkpoint.warnings().front());
    }
  }

  Checkpoint checkpoint;
  bool is_strict;
};

namespace {

// Messages here quote the names in files.
template <typename Body>
qk_status guarded(const char *call, Body body) noexcept {
  return qk::api::guarded(call, [&] {
    try {
      body();
    } catch (const qk::Error &error) {
      throw qk::Error(error.status(), qk::printable(error.what()));
    }
  });
}

const void *in_place(const void *memory, int64_t /*bytes*/) { return memory; }

qk_checkpoint_options read_options(const qk_checkpoint_options *given) {
  const auto options =
      given == nullptr ? qk_checkpoint_options{} : qk::api::read_struct(given, "options");
  qk::boolean(options.strict, "strict");
  qk::require_flags(options.flags, QK_CHECKPOINT_IGNORE_ADAPTER, "QK_CHECKPOINT_*");
  qk::api::require_size(options.config_size, "config_size");
  require(options.config != nullptr || options.config_size == 0,
          "config is NULL, but config_size is ", options.config_size);
  return options;
}

Config read_config(const qk_checkpoint_options &options) {
  const size_t size = options.config_size != 0 ? options.config_size : std::strlen(options.config);
  return Config({{options.config, size}, "the config"});
}

qk_checkpoint *open_config(const qk_checkpoint_options &options) {
  const auto config = std::make_shared<const Config>(read_config(options));
  return new qk_checkpoint(options.strict == 1, config, Inventory(), in_place, config->warnings());
}

qk_checkpoint *open_folder(const char *path, const qk_checkpoint_options &options) {
  const qk::checkpoint::Folder folder(path);
  if ((options.flags & QK_CHECKPOINT_IGNORE_ADAPTER) == 0) {
    folder.require_no_adapter();
  }
  const auto config = std::make_shared<const Config>(
      options.config != nullptr ? read_config(options) : folder.config());
  return new qk_checkpoint(options.strict == 1, config, folder.tensors(*config), in_place,
                           config->warnings());
}

qk_checkpoint *open_gguf(const char *path, const qk_checkpoint_options &options) {
  require(options.config == nullptr, "options has a config, but ", path,
          " is no folder, and has its own settings");
  Warnings warnings;
  auto [metadata, entries] = qk::checkpoint::read_gguf(path, warnings);
  auto config = std::make_shared<const Config>(
      qk::checkpoint::ConfigText(metadata, qk::concat("the metadata of ", path)));
  return new qk_checkpoint(options.strict == 1, std::move(config), std::move(entries),
                           std::move(warnings));
}

Inventory read_inventory(const qk_tensor *tensors, int32_t count) {
  Inventory inventory;
  for (qk_tensor &given :
       qk::api::read_structs(tensors, count, qk::checkpoint::kMaxTensors, "tensors")) {
    require(given.name != nullptr, "tensors[", inventory.size(), "].name is NULL");
    require(std::strlen(given.name) <= qk::checkpoint::kMaxNameBytes, "tensors[", inventory.size(),
            "].name is longer than ", qk::checkpoint::kMaxNameBytes, " bytes");
    // All else is checked as for a tensor that has data.
    void *const data = given.data;
    given.data = data != nullptr ? data : &given;
    given.struct_size = sizeof given;
    const qk::Tensor tensor = qk::api::read_tensor(&given, given.name, 0);

    qk::checkpoint::StoredTensor stored{.name = tensor.name,
                                        .type_name = qk::concat(tensor.type),
                                        .type = tensor.type,
                                        .shape = {given.shape, given.shape + given.rank},
                                        .bytes = size_of(tensor.type),
                                        .data = static_cast<const char *>(data),
                                        .strides = tensor.strides};
    for (const int64_t size : stored.shape) {
      require(size == 0 || stored.bytes <= qk::kMaxExtentBytes / size, "tensor '", tensor.name,
              "' is too large");
      stored.bytes *= size;
    }
    // Reading drops the strides of axes of size 1. A repeated element must not then pass for dense.
    if (stored.bytes > size_of(tensor.type) && stored.strides == decltype(stored.strides){}) {
      std::ranges::transform(given.strides, given.strides + given.rank, stored.strides.begin(),
                             [](int64_t stride) { return std::min<int64_t>(stride, 1); });
    }
    require(inventory.emplace(tensor.name, std::move(stored)).second, "tensor '", tensor.name,
            "' is in the list twice");
  }
  return inventory;
}

const Checkpoint &opened(const qk_checkpoint *checkpoint) {
  return checked(checkpoint, "checkpoint").checkpoint;
}

const Entry &named(const Checkpoint &checkpoint, const char *name, std::string_view argument) {
  const Entry *entry = checkpoint.find(&non_null(name, argument));
  require(entry != nullptr, argument, " is '", name, "', but the checkpoint has no such entry");
  return *entry;
}

qk_entry as_struct(const Entry &entry) {
  qk_entry ours{};
  ours.kind = entry.kind;
  ours.name = entry.name.c_str();
  ours.type_name = entry.type_name.c_str();
  ours.dtype = entry.kind == QK_ENTRY_TENSOR ? static_cast<qk_dtype>(entry.tensors[0].type) : 0;
  ours.layout = entry.packing.layout;
  ours.rank = std::ssize(entry.shape);
  ours.shape = entry.shape.data();
  ours.size = entry.bytes;
  ours.x_precision = entry.x_precision;
  return ours;
}

std::vector<const Entry *> stackable_layers(const Checkpoint &checkpoint, const char *const *names,
                                            int32_t count) {
  qk::api::require_count(count, qk::api::kMaxListLength, "names");
  std::vector<const Entry *> layers;
  for (const char *name : std::span(&non_null(names, "names"), count)) {
    const std::string argument = qk::concat("names[", layers.size(), "]");
    const Entry &layer = named(checkpoint, name, argument);
    require(layer.kind == QK_ENTRY_LAYER, argument, " is '", name,
            "', which is a tensor and not a quantized layer");
    layers.push_back(&layer);
    const Entry &first = *layers.front();
    if (layer.packing != first.packing || layer.shape[1] != first.shape[1]) {
      qk::fail(QK_UNSUPPORTED, first.name, " (", first.type_name, "; k = ", first.shape[1],
               ") and ", layer.name, " (", layer.type_name, "; k = ", layer.shape[1],
               ") cannot be stacked; describe each alone");
    }
  }
  return layers;
}

// If one fails, none stays described.
std::vector<qk_part> describe_all(const Checkpoint &checkpoint,
                                  const std::vector<const Entry *> &layers) {
  std::vector<qk_part> parts;
  parts.reserve(layers.size());
  try {
    for (const Entry *layer : layers) {
      const std::span tensors = checkpoint.describe(*layer);
      parts.push_back({0, static_cast<int32_t>(tensors.size()), tensors.data(), 0, 0, 0, 0});
    }
  } catch (...) {
    for (const Entry *layer : std::span(layers).first(parts.size())) {
      checkpoint.release(*layer);
    }
    throw;
  }
  return parts;
}

}  // namespace

qk_status qk_open_checkpoint(const char *path, const qk_checkpoint_options *options,
                             qk_checkpoint **checkpoint) {
  return guarded(__func__, [&] {
    qk_checkpoint *&result = non_null(checkpoint, "checkpoint");
    const qk_checkpoint_options ours = read_options(options);
    require(path != nullptr || ours.config != nullptr, "path is NULL, and options has no config");
    if (path == nullptr) {
      result = open_config(ours);
    } else {
      result = qk::checkpoint::names_gguf(path) ? open_gguf(path, ours) : open_folder(path, ours);
    }
  });
}

qk_status qk_attach_checkpoint(qk_context *context, const qk_checkpoint *base,
                               const qk_tensor *tensors, int32_t tensor_count, qk_stream stream,
                               qk_checkpoint **checkpoint) {
  return guarded(__func__, [&] {
    qk_checkpoint *&result = non_null(checkpoint, "checkpoint");
    const qk_checkpoint &settings = checked(base, "base");
    Inventory inventory = read_inventory(tensors, tensor_count);
    const auto job =
        context == nullptr ? nullptr : checked(context, "context").backend->start_job(stream);
    const auto on_host = [&job](const void *memory, int64_t bytes) {
      if (job == nullptr) {
        return memory;
      }
      job->await(memory);
      return job->on_host(memory, bytes);
    };
    result = new qk_checkpoint(settings.is_strict, settings.checkpoint.config(),
                               std::move(inventory), on_host, Warnings());
  });
}

qk_status qk_close_checkpoint(qk_checkpoint *checkpoint) {
  return guarded(__func__, [&] { qk::api::destroy(checkpoint, "checkpoint"); });
}

qk_status qk_get_checkpoint_info(const qk_checkpoint *checkpoint, qk_checkpoint_info *info) {
  return guarded(__func__, [&] {
    const Checkpoint &open = opened(checkpoint);
    qk_checkpoint_info ours{};
    ours.warning_count = static_cast<int32_t>(open.warnings().size());
    ours.warnings = open.warnings().data();
    ours.entry_count = std::ssize(open.entries());
    ours.config = open.config()->text().c_str();
    write_struct(ours, info, "info");
  });
}

qk_status qk_get_setting(const qk_checkpoint *checkpoint, const char *name, qk_setting *setting) {
  return guarded(__func__, [&] {
    const auto value = opened(checkpoint).config()->root().at(&non_null(name, "name"));
    const std::string_view text = value.text();
    write_struct({.struct_size = 0,
                  .kind = value.kind(),
                  .integer = value.is(QK_SETTING_TEXT) ? std::ssize(text) : value.integer(),
                  .number = value.number(),
                  .text = text.data()},  // NOLINT(bugprone-suspicious-stringview-data-usage)
                 setting, "setting");
  });
}

qk_status qk_get_entry(const qk_checkpoint *checkpoint, int64_t index, qk_entry *entry) {
  return guarded(__func__, [&] {
    const std::span entries = opened(checkpoint).entries();
    require(index >= 0 && index < std::ssize(entries), "index is ", index,
            ", but the checkpoint has ", entries.size(), " entries");
    write_struct(as_struct(entries[index]), entry, "entry");
  });
}

qk_status qk_find_entry(const qk_checkpoint *checkpoint, const char *name, qk_entry *entry) {
  return guarded(__func__, [&] {
    const Entry *found = opened(checkpoint).find(&non_null(name, "name"));
    write_struct(found != nullptr ? as_struct(*found) : qk_entry{}, entry, "entry");
  });
}

qk_status qk_describe_layers(const qk_checkpoint *checkpoint, const char *const *names,
                             int32_t count, qk_part *parts, qk_pack_args *args) {
  return guarded(__func__, [&] {
    const Checkpoint &open = opened(checkpoint);
    const std::vector<const Entry *> layers = stackable_layers(open, names, count);
    qk::api::checked_struct_size(args, "args");
    const std::vector<qk_part *> places = qk::api::elements_of(parts, count, "parts");
    const std::vector<qk_part> described = describe_all(open, layers);
    for (int32_t i = 0; i < count; ++i) {
      write_struct(described[i], places[i], "parts");
    }

    const qk::checkpoint::Packing &packing = layers.front()->packing;
    qk_pack_args ours{};
    ours.layout = packing.layout;
    ours.ggml_type = packing.ggml_type;
    ours.parts = parts;
    ours.part_count = count;
    ours.bits = packing.bits;
    ours.group_size = packing.group_size;
    ours.zero_rule = packing.zero_rule;
    ours.codebook = packing.codebook;
    ours.residual_scale = packing.residual_scale;
    ours.code_type = packing.code_type;
    ours.group_rows = packing.group_rows;
    write_struct(ours, args, "args");
  });
}

qk_status qk_describe_tensor(const qk_checkpoint *checkpoint, const char *name, qk_tensor *tensor) {
  return guarded(__func__, [&] {
    const Checkpoint &open = opened(checkpoint);
    const Entry &entry = named(open, name, "name");
    require(entry.kind == QK_ENTRY_TENSOR, "name is '", name,
            "', which is a quantized layer; give it to qk_describe_layers");
    qk::api::checked_struct_size(tensor, "tensor");
    write_struct(open.describe(entry).front(), tensor, "tensor");
  });
}

qk_status qk_release_entry(const qk_checkpoint *checkpoint, const char *name) {
  return guarded(__func__, [&] {
    const Checkpoint &open = opened(checkpoint);
    open.release(named(open, name, "name"));
  });
}
