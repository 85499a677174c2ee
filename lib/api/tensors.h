// From the caller's qk_tensor to a checked qk::Tensor.
#pragma once

#include <qkernels.h>

#include <string_view>

#include "lib/core/tensor.h"

namespace qk::api {

// A tensor that is an argument of its own goes by the argument's name.
// With `min_rows` of 0, its first dimension may be 0, and its data then NULL.
Tensor read_tensor(const qk_tensor *tensor, std::string_view name, int64_t min_rows = 1);

TensorSet read_tensors(const qk_tensor *tensors, int64_t count, std::string_view list_name);

}  // namespace qk::api
