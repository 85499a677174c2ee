#include "lib/api/tensors.h"

#include <algorithm>

#include "lib/api/boundary.h"

namespace qk::api {
namespace {

Tensor checked_tensor(const qk_tensor &given, std::string_view name, int64_t min_rows = 1) {
  Tensor tensor{std::string(name), given.data, DType{given.dtype}};
  const std::string subject = concat("tensor '", name, "'");
  const int element_bytes = size_of(tensor.type);
  require(element_bytes != 0, subject, " has a dtype of ", given.dtype, ", which is no qk_dtype");
  require(given.rank >= 0 && given.rank <= Tensor::kMaxRank, subject, " has a rank of ", given.rank,
          ", but it must be from 0 to ", Tensor::kMaxRank);
  tensor.rank = static_cast<int>(given.rank);

  const bool dense = std::count(given.strides, given.strides + tensor.rank, 0) == tensor.rank;
  int64_t extent = 1;  // in elements, of the dimensions seen so far
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t size = given.shape[axis];
    const int64_t stride = dense ? extent : given.strides[axis];
    const int64_t least = axis == 0 ? min_rows : 1;
    require(size >= least, subject, " has shape[", axis, "] = ", size, ", but it must ",
            least == 0 ? "not be negative" : "be positive");
    require(stride >= 0, subject, " has strides[", axis, "] = ", stride,
            ", but it must not be negative");
    require(size <= 1 || stride <= (kMaxExtentBytes / element_bytes - extent) / (size - 1), subject,
            " is too large, with shape[", axis, "] = ", size, " at a stride of ", stride);
    extent = size == 0 ? 0 : extent + (size - 1) * stride;
    tensor.shape[axis] = size;
    tensor.strides[axis] = size <= 1 ? 0 : stride;  // unused then, and it may hold anything
  }
  require(given.data != nullptr || extent == 0, subject, " has NULL data");
  require(is_aligned(given.data, element_bytes), subject, " is at ", given.data, ", but ",
          tensor.type, " elements must be aligned to ", element_bytes, " bytes");
  return tensor;
}

}  // namespace

Tensor read_tensor(const qk_tensor *tensor, std::string_view name, int64_t min_rows) {
  return checked_tensor(read_struct(tensor, name), name, min_rows);
}

TensorSet read_tensors(const qk_tensor *tensors, int64_t count, std::string_view list_name) {
  constexpr int64_t kMaxTensors = 64;
  TensorSet set;
  int64_t index = 0;
  for (const qk_tensor &tensor : read_structs(tensors, count, kMaxTensors, list_name)) {
    require(tensor.name != nullptr, list_name, "[", index++, "].name is NULL");
    set.add(checked_tensor(tensor, tensor.name));
  }
  return set;
}

}  // namespace qk::api
