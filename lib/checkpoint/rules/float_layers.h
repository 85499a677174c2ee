// The layers of bytes and of FP4 that several writers share.
#pragma once

#include <string>
#include <string_view>

#include "lib/checkpoint/module.h"
#include "lib/checkpoint/settings.h"

namespace qk::checkpoint {

// The weights that share a scale. With no rows, the scales tell whether that is a row or them all.
struct ScaleBlock {
  int64_t rows = 0;
  int64_t columns = QK_PER_CHANNEL;
};

// From a setting that is [rows, columns].
ScaleBlock read_scale_block(const Settings &settings, std::string_view name);

// Whether a weight has such scales. It is [n, k], with each from 1 to kMaxDimension.
bool has_scales_for(ScaleBlock block, const StoredTensor &weight, const StoredTensor &scales);

// "weight", of `type`, with its scales and, for int8, any zero points. `writer` starts the scheme.
Entry byte_layer(Module &module, const std::string &writer, DType type, std::string_view scales,
                 ScaleBlock block);

Entry mxfp4_layer(Module &module, const std::string &writer);
Entry nvfp4_layer(Module &module, const std::string &writer, std::string_view codes,
                  std::string_view global_scale);

// Scales that say how activations are rounded, and do not rescale them.
void leave_out_activation_scales(Module &module);

// For a kind of quantized activations that no qk_x_precision stands for.
void warn_of_activations(const Settings &settings, Warnings &warnings);

}  // namespace qk::checkpoint
