#include "tests/support/device_memory.h"

#include <algorithm>

#include "tests/support/environment.h"

namespace qk::test {
namespace {

int64_t guard_bytes() {
  static const int64_t bytes = is_set("QKERNELS_NO_GUARDS") ? 0 : 4096;
  return bytes;
}

}  // namespace

DeviceBuffer::DeviceBuffer(qk_context *context, const Bytes &contents, int64_t shift)
    : context_(context), before_(guard_bytes() + shift), size_(std::ssize(contents)) {
  Bytes image(before_ + size_ + guard_bytes(), kUnwritten);
  std::copy(contents.begin(), contents.end(), image.begin() + before_);
  allocation_ = allocate(context, std::ssize(image));
  copy(context, allocation_.get(), image.data(), std::ssize(image));
}

void DeviceBuffer::upload(const Bytes &contents) const {
  if (std::ssize(contents) != size_) {
    throw std::logic_error("the contents have another size than the buffer");
  }
  if (size_ > 0) {
    copy(context_, data(), contents.data(), size_);
  }
}

Bytes DeviceBuffer::download() const {
  if (allocation_ == nullptr) {
    return {};
  }
  Bytes image(before_ + size_ + guard_bytes());
  copy(context_, image.data(), allocation_.get(), std::ssize(image));
  const uint8_t *contents = image.data() + before_;
  if (!is_unwritten(image.data(), before_)) {
    throw std::runtime_error("memory before a buffer was written");
  }
  if (!is_unwritten(contents + size_, guard_bytes())) {
    throw std::runtime_error("memory after a buffer was written");
  }
  return {contents, contents + size_};
}

DeviceMatrix::DeviceMatrix(qk_context *context, HostMatrix contents, int64_t shift)
    : initial_(std::move(contents)) {
  if (initial_) {
    buffer_ = DeviceBuffer(context, initial_.bytes, shift * element_bytes(initial_.type));
  }
}

qk_tensor DeviceMatrix::tensor(const char *name) const {
  qk_tensor view = initial_.tensor(name);
  view.data = data();
  return view;
}

HostMatrix DeviceMatrix::download() const {
  HostMatrix matrix{initial_.type, initial_.rows, initial_.columns, initial_.stride,
                    buffer_.download()};
  const int64_t row_bytes = matrix.stride * element_bytes(matrix.type);
  const int64_t gap_bytes = (matrix.stride - matrix.columns) * element_bytes(matrix.type);
  for (int64_t row = 1; row < matrix.rows; ++row) {
    if (!is_unwritten(matrix.bytes.data() + row * row_bytes - gap_bytes, gap_bytes)) {
      throw std::runtime_error("the gap before row " + std::to_string(row) + " was written");
    }
  }
  return matrix;
}

}  // namespace qk::test
