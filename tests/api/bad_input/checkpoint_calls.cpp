#include "tests/api/bad_input/calls.h"

namespace qk::test {

std::vector<Call> checkpoint_calls() {
  const std::vector bad_names = {QK_BAD(a.name = nullptr, "name is NULL"),
                                 QK_BAD(a.name = "\x1b[2J", "name is '\\x1b[2J'", "no such entry")};
  // What args points to must lie at one address in every trial.
  static auto lasting_part = sized<qk_part>();
  return {
      {QK_CALL(qk_open_checkpoint, a.path, a.opening.get(), a.new_checkpoint),
       .structs = {QK_STRUCT(qk_checkpoint_options, "options", kOptional, a.opening)},
       .bad_inputs = {QK_BAD(a.new_checkpoint = nullptr, "checkpoint is NULL"),
                      QK_BAD(a.path = nullptr, "path is NULL"),
                      QK_BAD(a.path = "", "is not a folder"),
                      QK_BAD(a.opening.strict = 2, "strict is 2"),
                      QK_BAD(a.opening.flags = 2, "flags is 2"),
                      QK_BAD(a.opening.config_size = -1, "config_size is -1"),
                      QK_BAD(a.opening.config_size = 2, "config is NULL"),
                      QK_BAD(a.opening.config = "{", "the config is not valid JSON"),
                      QK_BAD(a.opening.config = "{}", "qweight is quantized"),
                      QK_BAD((a.opening.config = "{}", a.opening.config_size = two_to(40)),
                             "1099511627776 bytes", "at most")}},

      {QK_CALL(qk_attach_checkpoint, a.attaching_context, a.checkpoint, a.attached.get(),
               a.attached_count, nullptr, a.new_checkpoint),
       .handle = "qk_checkpoint", .structs = {QK_STRUCT(qk_tensor, "tensors", kRead, a.attached)},
       .bad_inputs = {QK_BAD(a.new_checkpoint = nullptr, "checkpoint is NULL"),
                      QK_BAD(a.attaching_context = reinterpret_cast<qk_context *>(&a.size),
                             "context is no handle"),
                      QK_BAD(a.attached_count = 0, "tensors has a count of 0"),
                      QK_BAD(a.attached_count = two_to(20) + 1, "count of 1048577"),
                      QK_BAD(a.attached.name = nullptr, "tensors[0].name is NULL"),
                      QK_BAD(a.attached.name = "up.qzeros", "no up.qweight"),
                      QK_BAD(a.attached.dtype = kUnknown, "dtype of 99"),
                      QK_BAD(a.attached.rank = 5, "rank of 5"),
                      QK_BAD(a.attached.shape[1] = -1, "shape[1] = -1"),
                      QK_BAD(a.attached.data = past(a.attached.data, 1), "aligned")}},

      {QK_CALL(qk_close_checkpoint, static_cast<qk_checkpoint *>(a.to_destroy)),
       .handle = "qk_checkpoint", .takes_null_handle = true},

      {QK_CALL(qk_get_checkpoint_info, a.checkpoint, a.contents.get()), .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_checkpoint_info, "info", kFilled, a.contents)}},

      {QK_CALL(qk_get_setting, a.checkpoint, a.name, a.setting.get()), .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_setting, "setting", kFilled, a.setting)},
       .bad_inputs = {bad_names[0]}},

      {QK_CALL(qk_get_entry, a.checkpoint, a.index, a.entry.get()), .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_entry, "entry", kFilled, a.entry)},
       .bad_inputs = {QK_BAD(a.index = -1, "index is -1"),
                      QK_BAD(a.index = 2, "index is 2", "has 2 entries")}},

      {QK_CALL(qk_find_entry, a.checkpoint, a.name, a.entry.get()), .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_entry, "entry", kFilled, a.entry)}, .bad_inputs = {bad_names[0]}},

      {QK_CALL(qk_describe_layers, a.checkpoint, a.layer_names, a.layer_count, &lasting_part,
               a.told_pack.get()),
       .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_pack_args, "args", kFilled, a.told_pack)}},
      {QK_CALL(qk_describe_layers, a.checkpoint, a.layer_names, a.layer_count, a.told_part.get(),
               a.told_pack.get()),
       .structs = {QK_STRUCT(qk_part, "parts", kFilled, a.told_part)},
       .bad_inputs = {QK_BAD(a.layer_names = nullptr, "names is NULL"),
                      QK_BAD(a.layer_count = 0, "names has a count of 0"),
                      QK_BAD(a.layer_count = 65537, "names has a count of 65537"),
                      QK_BAD(a.layer_name = nullptr, "names[0] is NULL"),
                      QK_BAD(a.layer_name = "down", "names[0] is 'down'", "no such entry"),
                      QK_BAD(a.layer_name = a.name, "'up.bias'", "not a quantized layer")}},

      {QK_CALL(qk_describe_tensor, a.checkpoint, a.name, a.told_tensor.get()),
       .handle = "qk_checkpoint",
       .structs = {QK_STRUCT(qk_tensor, "tensor", kFilled, a.told_tensor)},
       .bad_inputs = bad_names + std::vector{QK_BAD(a.name = "up", "'up'", "a quantized layer")}},

      {QK_CALL(qk_release_entry, a.checkpoint, a.name), .handle = "qk_checkpoint",
       .bad_inputs = bad_names},
  };
}

}  // namespace qk::test
