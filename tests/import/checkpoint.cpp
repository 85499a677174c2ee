#include "tests/import/checkpoint.h"

#include <algorithm>
#include <numeric>

namespace qk::test {
namespace {

int64_t element_count(const Index &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Index index_of(int64_t element, const Index &shape) {
  Index index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) {
    index[axis] = element % shape[axis];
  }
  return index;
}

Index strides_of(const Index &shape, Strides kind) {
  Index strides(shape.size());
  const int64_t gap = kind == Strides::kGaps ? 1 : 0;
  int64_t stride = 1 + gap;
  for (size_t step = 0; step < shape.size(); ++step) {
    const size_t axis = kind == Strides::kFirstAxisFastest ? step : shape.size() - 1 - step;
    strides[axis] = stride;
    stride = stride * shape[axis] + gap;
  }
  return strides;
}

int64_t offset_of(const Index &index, const Index &strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

}  // namespace

Array::Array(qk_dtype type, Index sizes, const std::function<double(const Index &)> &value_at)
    : shape(std::move(sizes)), elements(blank_matrix(type, 1, element_count(shape))) {
  elements.fill([&](int64_t, int64_t element) -> double {
    const double value = value_at(index_of(element, shape));
    return type == QK_INT32 ? static_cast<int32_t>(static_cast<int64_t>(value)) : value;
  });
}

void Array::set(const Index &index, double value) {
  elements.set(0, offset_of(index, strides_of(shape, Strides::kDense)), value);
}

CheckpointCall::CheckpointCall(qk_context *context, const Checkpoint &checkpoint)
    : context_(context) {
  args.layout = checkpoint.layout;
  args.bits = checkpoint.bits;
  args.group_size = checkpoint.group_size;
  args.zero_rule = checkpoint.zero_rule;
}

qk_tensor CheckpointCall::place(const std::string &name, const Array &array, Strides strides,
                                bool on_device) {
  const Index steps = strides_of(array.shape, strides);
  const int64_t count = array.elements.columns;
  const int64_t size = element_bytes(array.elements.type);
  const auto address = [&](int64_t element) {
    return offset_of(index_of(element, array.shape), steps) * size;
  };
  Bytes &bytes = host_memory_.emplace_back(address(count - 1) + size, kUnwritten);
  for (int64_t element = 0; element < count; ++element) {
    std::copy_n(&array.elements.bytes[element * size], size, &bytes[address(element)]);
  }

  auto tensor = sized<qk_tensor>();
  tensor.name = names_.emplace_back(name).c_str();
  tensor.dtype = array.elements.type;
  tensor.data =
      on_device ? device_memory_.emplace_back(context_, bytes, size).data() : bytes.data();
  tensor.rank = std::ssize(array.shape);
  std::ranges::copy(array.shape, tensor.shape);
  std::ranges::copy(steps, tensor.strides);
  return tensor;
}

qk_part &CheckpointCall::add(const Checkpoint &checkpoint, Strides strides, bool on_device) {
  std::vector<qk_tensor> &list = lists_.emplace_back();
  for (const auto &[name, array] : checkpoint.tensors) {
    list.push_back(place(name, array, strides, on_device));
  }
  qk_part &part = parts_.emplace_back(sized<qk_part>());
  part.tensors = list.data();
  part.tensor_count = static_cast<int32_t>(list.size());
  part.row_count = checkpoint.plain.n();
  args.parts = parts_.data();
  args.part_count = static_cast<int32_t>(parts_.size());
  return part;
}

OwnedWeights CheckpointCall::run() const {
  qk_weights *weights = nullptr;
  ok(qk_pack_weights(context_, &args, nullptr, &weights));
  return OwnedWeights(weights);
}

qk_status CheckpointCall::status() const {
  qk_weights *weights = nullptr;
  const qk_status result = qk_pack_weights(context_, &args, nullptr, &weights);
  qk_destroy_weights(weights);
  return result;
}

OwnedWeights pack(qk_context *context, const Checkpoint &checkpoint) {
  CheckpointCall call(context, checkpoint);
  call.add(checkpoint);
  return call.run();
}

qk_status pack_status(qk_context *context, const Checkpoint &checkpoint) {
  CheckpointCall call(context, checkpoint);
  call.add(checkpoint);
  return call.status();
}

}  // namespace qk::test
