#include "lib/core/tensor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "lib/core/error.h"
#include "lib/core/weight_format.h"

namespace qk {
namespace {

template <typename Range>
std::string join(const Range &items, std::string_view last_separator) {
  std::string text;
  size_t remaining = std::size(items);
  for (const auto &item : items) {
    --remaining;
    text += concat(item, remaining > 1 ? ", " : remaining == 1 ? last_separator : "");
  }
  return text;
}

}  // namespace

void Tensor::require_shape(std::initializer_list<int64_t> expected,
                           std::string_view meaning) const {
  const std::span sizes(shape.data(), rank);
  const auto fits = [](int64_t size, int64_t wanted) {
    return wanted == kAnySize || size == wanted;
  };
  if (!std::ranges::equal(sizes, expected, fits)) {
    const bool fixed = std::ranges::count(expected, kAnySize) == 0;
    fail(QK_INVALID_ARGUMENT, "tensor '", name, "' has the shape [", join(sizes, ", "),
         "], but must be ", meaning, fixed ? concat(" = [", join(expected, ", "), "]") : "");
  }
  require(std::ranges::max(shape) <= kMaxDimension, "tensor '", name, "' has the shape [",
          join(sizes, ", "), "], but n and k are at most ", kMaxDimension);
}

void Tensor::require_type(std::initializer_list<DType> allowed) const {
  require(std::ranges::count(allowed, type) != 0, "tensor '", name, "' is ", type, ", but must be ",
          join(allowed, " or "));
}

Tensor Tensor::bytes_as(DType meant) const {
  Tensor typed = *this;
  typed.type = type == DType::kUInt8 ? meant : type;
  return typed;
}

Matrix Tensor::matrix(int64_t rows, int64_t columns, std::string_view meaning) const {
  require_shape({rows, columns}, meaning);
  return {data, type, shape[0], shape[1], strides[0], strides[1]};
}

Matrix Tensor::row_vector(int64_t columns, std::string_view meaning) const {
  require_shape({columns}, meaning);
  return {data, type, 1, shape[0], 0, strides[0]};
}

void TensorSet::add(Tensor tensor) {
  require(find(tensor.name) == nullptr, "tensor '", tensor.name, "' is in the list twice");
  tensors_.push_back(std::move(tensor));
}

void TensorSet::require_names_among(std::initializer_list<std::string_view> names) const {
  for (const Tensor &tensor : tensors_) {
    require(std::ranges::count(names, tensor.name) != 0, "tensor '", tensor.name,
            "' is not part of this layout, which has ", join(names, " and "));
  }
}

const Tensor *TensorSet::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &Tensor::name);
  return found == tensors_.end() ? nullptr : &*found;
}

const Tensor &TensorSet::get(std::string_view name) const {
  const Tensor *tensor = find(name);
  require(tensor != nullptr, "tensor '", name, "' is missing, but this layout needs it");
  return *tensor;
}

const Tensor &TensorSet::get_one_of(std::initializer_list<std::string_view> names) const {
  const auto is_there = [&](std::string_view name) { return find(name) != nullptr; };
  const auto count = std::ranges::count_if(names, is_there);
  require(count == 1, "this layout needs just one of the tensors ", join(names, " and "),
          ", but there are ", count);
  return get(*std::ranges::find_if(names, is_there));
}

void require_distinct_elements(const Matrix &matrix, std::string_view name) {
  const auto nests = [](int64_t outer_size, int64_t outer_stride, int64_t size, int64_t stride) {
    return (size == 1 || stride > 0) && (outer_size == 1 || outer_stride > (size - 1) * stride);
  };
  require(nests(matrix.rows, matrix.row_stride, matrix.columns, matrix.column_stride) ||
              nests(matrix.columns, matrix.column_stride, matrix.rows, matrix.row_stride),
          "tensor '", name, "' has the strides [", matrix.row_stride, ", ", matrix.column_stride,
          "] for the shape [", matrix.rows, ", ", matrix.columns,
          "], but its rows or its columns must not overlap, since it is written");
}

}  // namespace qk
