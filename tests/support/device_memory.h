// Memory on a context's device, between guard bands.
//
// Guards and the gaps between rows hold NaNs, so a stray read that is used spoils the result, and
// download() throws after a stray write. QKERNELS_NO_GUARDS=1 leaves the bands out, so that a
// memory checker sees even a read that is discarded.
#pragma once

#include "tests/support/handles.h"
#include "tests/support/host_matrix.h"

namespace qk::test {

// Copies are complete when they return. Wait for any stream but the default one before making one.
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  // data() lies `shift` bytes past a multiple of 256.
  DeviceBuffer(qk_context *context, const Bytes &contents, int64_t shift = 0);
  // Starts unwritten.
  DeviceBuffer(qk_context *context, int64_t size)
      : DeviceBuffer(context, Bytes(size, kUnwritten)) {}

  [[nodiscard]] uint8_t *data() const { return allocation_.get() + before_; }
  [[nodiscard]] int64_t size() const { return size_; }

  void upload(const Bytes &contents) const;
  [[nodiscard]] Bytes download() const;
  void check_guards() const { static_cast<void>(download()); }

 private:
  qk_context *context_ = nullptr;
  int64_t before_ = 0;
  int64_t size_ = 0;
  OwnedMemory allocation_;
};

class DeviceMatrix {
 public:
  DeviceMatrix() = default;
  // `shift` is in elements. An absent matrix has null data.
  DeviceMatrix(qk_context *context, HostMatrix contents, int64_t shift = 0);

  [[nodiscard]] uint8_t *data() const { return buffer_.data(); }
  [[nodiscard]] qk_tensor tensor(const char *name = nullptr) const;

  // What it was made with.
  [[nodiscard]] const HostMatrix &initial() const { return initial_; }
  void reset() const { buffer_.upload(initial_.bytes); }
  [[nodiscard]] HostMatrix download() const;

 private:
  HostMatrix initial_;
  DeviceBuffer buffer_;
};

}  // namespace qk::test
