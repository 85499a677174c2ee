#include "lib/api/boundary.h"

#include <array>
#include <cstdio>
#include <new>

#include "lib/core/tensor.h"

namespace qk::api {
namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 1024> last_error;

qk_status record(qk_status status, const char *call, const char *message) {
  (void)std::snprintf(last_error.data(), last_error.size(), "%s: %s", call, message);
  return status;
}

}  // namespace

qk_status report_exception(const char *call) noexcept {
  try {
    throw;
  } catch (const Error &error) {
    return record(error.status(), call, error.what());
  } catch (const std::bad_alloc &) {
    return record(QK_OUT_OF_MEMORY, call, "out of host memory");
  } catch (const std::exception &error) {
    return record(QK_INTERNAL_ERROR, call, error.what());
  } catch (...) {
    return record(QK_INTERNAL_ERROR, call, "unknown exception");
  }
}

size_t checked_struct_size(const void *given, std::string_view name) {
  constexpr uint32_t kLargest = 4096;  // anything above is an uninitialized field
  require(given != nullptr, name, " is NULL");
  uint32_t size = 0;
  std::memcpy(&size, given, sizeof size);
  // Every struct's size is a multiple of 8. Any other could cut a pointer in half.
  require(size > 0 && size % 8 == 0 && size <= kLargest, name, " has a struct_size of ", size,
          ", but it must be set to the sizeof the struct");
  return size;
}

void require_count(int64_t count, int64_t limit, std::string_view name) {
  require(count >= 1 && count <= limit, name, " has a count of ", count,
          ", but must have from 1 to ", limit, " elements");
}

void require_size(int64_t size, std::string_view name) {
  require(size >= 0 && size <= kMaxExtentBytes, name, " is ", size, ", but must be from 0 to ",
          kMaxExtentBytes);
}

}  // namespace qk::api

const char *qk_last_error(void) { return qk::api::last_error.data(); }

const char *qk_status_string(qk_status status) {
  switch (status) {
    case QK_OK:
      return "QK_OK";
    case QK_INVALID_ARGUMENT:
      return "QK_INVALID_ARGUMENT";
    case QK_UNSUPPORTED:
      return "QK_UNSUPPORTED";
    case QK_OUT_OF_MEMORY:
      return "QK_OUT_OF_MEMORY";
    case QK_DEVICE_UNAVAILABLE:
      return "QK_DEVICE_UNAVAILABLE";
    case QK_CUDA_ERROR:
      return "QK_CUDA_ERROR";
    case QK_INTERNAL_ERROR:
      return "QK_INTERNAL_ERROR";
    case QK_BAD_INDEX:
      return "QK_BAD_INDEX";
    default:
      return "unknown status";
  }
}
