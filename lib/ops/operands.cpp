#include "lib/ops/operands.h"

#include <algorithm>
#include <cfloat>

#include "lib/core/error.h"
#include "lib/core/tensor.h"
#include "lib/core/weight_format.h"

namespace qk {
namespace {

int64_t bytes_between(const Matrix &from, const Matrix &to) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(to.data) -
                              reinterpret_cast<uintptr_t>(from.data));
}

}  // namespace

void require_flags(uint64_t flags, uint64_t known, const char *family, const char *name) {
  require((flags & ~known) == 0, name, " is ", flags, ", which holds a bit that is no ", family,
          " flag");
}

bool boolean(int32_t given, const char *name) {
  require(given == 0 || given == 1, name, " is ", given, ", but must be 0 or 1");
  return given == 1;
}

DType float_type_or(qk_dtype given, DType fallback, const char *name) {
  const DType type = given == 0 ? fallback : DType{given};
  require(is_float(type), name, " is ", type, ", but must be float16, bfloat16 or float32");
  return type;
}

DType integer_type(qk_dtype given, const char *name) {
  require(given == QK_INT32 || given == QK_INT64, name, " is ", DType{given},
          ", but must be int32 or int64");
  return DType{given};
}

float positive_float(double given, const char *name) {
  require(given >= FLT_MIN && given <= FLT_MAX, name, " is ", given,
          ", but must be positive, and within the range of float32");
  return static_cast<float>(given);
}

Matrix operand(const char *name, const void *data, DType type, int64_t rows, int64_t columns,
               int64_t stride) {
  stride = stride == 0 ? columns : stride;
  require(stride >= columns, name, "_stride is ", stride, ", but a row has ", columns, " elements");
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the type has been checked
  require(stride <= kMaxExtentBytes / size_of(type) / std::max<int64_t>(rows, 1), name,
          "_stride is ", stride, ", which is too large for ", rows, " rows");
  require(is_aligned(data, size_of(type)), name, " is at ", data, ", but ", type,
          " elements must be aligned to ", size_of(type), " bytes");
  return {const_cast<void *>(data), type, rows, columns, stride, 1};
}

void require_workspace(const void *workspace, int64_t size) {
  require(size >= 0 && size <= (workspace == nullptr ? 0 : kMaxExtentBytes), "workspace_size is ",
          size, ", but must be from 0 to ", kMaxExtentBytes, ", and 0 if workspace is NULL");
  require(is_aligned(workspace, kAllocationAlignment), "workspace is at ", workspace,
          ", but must be aligned to ", kAllocationAlignment, " bytes");
}

bool extents_meet(const Matrix &a, const Matrix &b) {
  const int64_t distance = bytes_between(a, b);
  return a.data != nullptr && b.data != nullptr && distance < a.extent_bytes() &&
         distance > -b.extent_bytes();
}

bool overlap(const Matrix &a, const Matrix &b) {
  if (!extents_meet(a, b)) {
    return false;
  }
  const int64_t a_pitch = a.row_stride * size_of(a.type);
  const int64_t b_pitch = b.row_stride * size_of(b.type);
  if (a.rows > 1 && b.rows > 1 && a_pitch != b_pitch) {
    return true;
  }
  // They may be different columns of one wider matrix.
  const int64_t pitch = a.rows > 1 ? a_pitch : b_pitch;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a matrix with data has a type and columns
  const int64_t b_begin = (bytes_between(a, b) % pitch + pitch) % pitch;
  return b_begin < a.columns * size_of(a.type) || b_begin + b.columns * size_of(b.type) > pitch;
}

void require_batch(int64_t rows, const char *name) {
  require(rows >= 0 && rows <= kMaxBatch, name, " is ", rows, ", but must be from 0 to ",
          kMaxBatch);
}

Matrix byte_range(const void *data, int64_t bytes) {
  return dense_matrix(bytes == 0 ? nullptr : const_cast<void *>(data), DType::kUInt8, 1, bytes);
}

Buffer fault_buffer(const qk_fault *fault) {
  return {"fault", operand("fault", fault, DType::kInt64, 1, sizeof *fault / sizeof(int64_t), 0)};
}

Buffer addend_buffer(const Matrix &addend, const Matrix &y) {
  const bool in_place = addend.data == y.data && (addend.row_stride == y.row_stride || y.rows == 1);
  require(in_place || !overlap(y, addend),
          "y overlaps addend, but may share memory only by being the addend, with the same stride");
  return {"addend", in_place ? Matrix{} : addend};
}

void require_usable_buffers(const Backend &backend, std::span<const Buffer> written,
                            std::span<const Buffer> read, qk_stream stream) {
  for (size_t i = 1; i < written.size(); ++i) {
    require_apart(written.first(i), written[i]);
  }
  for (const Buffer &input : read) {
    require_apart(written, input);
  }
  for (const std::span<const Buffer> buffers : {written, read}) {
    for (const auto &[name, memory] : buffers) {
      if (memory.data != nullptr) {
        backend.require_addressable(memory.data, name, stream);
      }
    }
  }
}

void require_apart(std::span<const Buffer> written, const Buffer &other) {
  for (const auto &[name, memory] : written) {
    require(!overlap(memory, other.memory), name, " overlaps ", other.name);
  }
}

}  // namespace qk
