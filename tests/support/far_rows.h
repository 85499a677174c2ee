// A matrix whose rows lie so far apart that the memory between them is never touched or checked.
#pragma once

#include "tests/support/handles.h"
#include "tests/support/host_matrix.h"

namespace qk::test {

class FarRows {
 public:
  // `contents` is dense, and `stride` is in elements.
  FarRows(qk_context *context, const HostMatrix &contents, int64_t stride)
      : context_(context),
        contents_(contents),
        row_bytes_(contents.columns * element_bytes(contents.type)),
        stride_bytes_(stride * element_bytes(contents.type)),
        memory_(allocate(context, (contents.rows - 1) * stride_bytes_ + row_bytes_)) {
    for (int64_t row = 0; row < contents.rows; ++row) {
      copy(context, data() + row * stride_bytes_, &contents.bytes[row * row_bytes_], row_bytes_);
    }
  }

  [[nodiscard]] uint8_t *data() const { return memory_.get(); }

  [[nodiscard]] HostMatrix download() const {
    HostMatrix matrix = contents_;
    for (int64_t row = 0; row < matrix.rows; ++row) {
      copy(context_, &matrix.bytes[row * row_bytes_], data() + row * stride_bytes_, row_bytes_);
    }
    return matrix;
  }

 private:
  qk_context *context_;
  HostMatrix contents_;
  int64_t row_bytes_;
  int64_t stride_bytes_;
  OwnedMemory memory_;
};

}  // namespace qk::test
