#include "lib/checkpoint/rules/float_layers.h"

#include "lib/checkpoint/rules/evidence.h"
#include "lib/core/error.h"
#include "lib/core/weight_format.h"

namespace qk::checkpoint {
namespace {

// Returns n and k.
std::pair<int64_t, int64_t> take_nibbles(Module &module, std::string_view codes, DType scale_type,
                                         int64_t group_size) {
  const auto &shape = module.take(codes, {DType::kUInt8}, {kAnySize, kAnySize}, "[n, k / 2]").shape;
  const int64_t k = 2 * shape[1];
  require(k % group_size == 0, module.name(), " has k = ", k, ", which its groups of ", group_size,
          " must divide");
  module.take("weight_scale", {scale_type, DType::kUInt8}, {shape[0], k / group_size},
              "[n, groups]");
  return {shape[0], k};
}

}  // namespace

ScaleBlock read_scale_block(const Settings &settings, std::string_view name) {
  const std::vector<Json> sizes = settings.find(name).items();
  const auto is_size = [](Json size) {
    return size.is(QK_SETTING_INTEGER) && size.integer() >= 1 && size.integer() <= kMaxDimension;
  };
  require(sizes.size() == 2 && std::ranges::all_of(sizes, is_size), name, " in ", settings.place(),
          " is ", settings.find(name).quoted(), ", but must be [rows, columns]");
  return {sizes[0].integer(), sizes[1].integer()};
}

bool has_scales_for(ScaleBlock block, const StoredTensor &weight, const StoredTensor &scales) {
  std::vector<int64_t> grid = scales.shape;
  if (grid.size() == 4 && grid[1] == 1 && grid[3] == 1) {
    grid = {grid[0], grid[2]};
  }
  grid.resize(std::max<size_t>(grid.size(), 2), 1);
  const bool is_per_tensor = block.rows == 0 && grid[0] == 1 && grid[1] == 1;
  return grid.size() == 2 && makes_groups(block.columns, weight.shape[1], grid[1]) &&
         (is_per_tensor || grid[0] == ceil_div(weight.shape[0], std::max<int64_t>(block.rows, 1)));
}

Entry byte_layer(Module &module, const std::string &writer, DType type, std::string_view scales,
                 ScaleBlock block) {
  const StoredTensor &weight = module.take("weight", {type}, {kAnySize, kAnySize}, "[n, k]");
  const StoredTensor &grid = module.take(scales);
  const std::string grouping =
      block.rows != 0                    ? concat("in blocks of ", block.rows, " x ", block.columns)
      : block.columns != QK_PER_CHANNEL  ? concat("in groups of ", block.columns)
      : grid.bytes == size_of(grid.type) ? "per tensor"
                                         : "per channel";
  require(has_scales_for(block, weight, grid), grid.name, " is ", type_and_shape(grid), ", but ",
          weight.name, " is ", type_and_shape(weight), " and its config has it scaled ", grouping);
  const bool is_int8 = type == DType::kInt8;
  if (is_int8) {
    module.take_if_there({"weight_zero_point"});
  }
  leave_out_activation_scales(module);
  return module.layer(weight.shape[0], weight.shape[1],
                      concat(writer, is_int8 ? ", int8 " : ", FP8 ", grouping),
                      {.layout = is_int8 ? QK_LAYOUT_INT8 : QK_LAYOUT_FP8,
                       .group_size = block.columns,
                       .group_rows = static_cast<int32_t>(block.rows)});
}

Entry mxfp4_layer(Module &module, const std::string &writer) {
  const auto [n, k] = take_nibbles(module, "weight_packed", DType::kFloat8E8M0, 32);
  leave_out_activation_scales(module);
  return module.layer(n, k, writer + ", MXFP4", {.layout = QK_LAYOUT_MXFP4});
}

Entry nvfp4_layer(Module &module, const std::string &writer, std::string_view codes,
                  std::string_view global_scale) {
  const auto [n, k] = take_nibbles(module, codes, DType::kFloat8E4M3, 16);
  module.take(global_scale);
  leave_out_activation_scales(module);
  return module.layer(n, k, writer + ", NVFP4", {.layout = QK_LAYOUT_NVFP4});
}

void leave_out_activation_scales(Module &module) {
  for (const std::string_view role : {"input_scale", "input_zero_point", "input_global_scale",
                                      "activation_scale", "output_scale", "output_zero_point"}) {
    if (module.has(role)) {
      module.leave_out(module.take(role));
    }
  }
}

void warn_of_activations(const Settings &settings, Warnings &warnings) {
  warnings.add("activations", settings.place() +
                                  " asks for quantized activations of a kind that qkernels lacks. "
                                  "It leaves them as they are, so results differ by that rounding");
}

}  // namespace qk::checkpoint
