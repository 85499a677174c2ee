// Checks of the flags, pointers, types and strides that calls take.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <span>

#include "lib/core/backend.h"
#include "lib/core/matrix.h"

namespace qk {

// `family` names the known flags, as in "QK_GEMM_*".
void require_flags(uint64_t flags, uint64_t known, const char *family, const char *name = "flags");

// Refuses all but 0 and 1.
bool boolean(int32_t given, const char *name);

// The float type that a field names, or `fallback` if it is zero.
DType float_type_or(qk_dtype given, DType fallback, const char *name);

// Of indices or offsets.
DType integer_type(qk_dtype given, const char *name);

// Refuses what is not positive and normal as a float32.
float positive_float(double given, const char *name);

// A matrix with contiguous rows, which are dense if `stride` is zero. Its data may be null.
Matrix operand(const char *name, const void *data, DType type, int64_t rows, int64_t columns,
               int64_t stride);

// Whether it is large enough is for the backend to check.
void require_workspace(const void *workspace, int64_t size);

// Whether the bytes from each one's first element to its last meet.
bool extents_meet(const Matrix &a, const Matrix &b);

// Exact, unless both have several rows and their strides differ: then interleaving counts too.
bool overlap(const Matrix &a, const Matrix &b);

// Refuses a number of rows outside 0 to kMaxBatch.
void require_batch(int64_t rows, const char *name);

Matrix byte_range(const void *data, int64_t bytes);

// Memory that a compute call is given. Its data may be null.
struct Buffer {
  const char *name;
  Matrix memory;
};

Buffer fault_buffer(const qk_fault *fault);

// An addend that is y itself counts as no buffer.
Buffer addend_buffer(const Matrix &addend, const Matrix &y);

// Refuses a buffer that the device cannot address, and a written one that overlaps any other.
void require_usable_buffers(const Backend &backend, std::span<const Buffer> written,
                            std::span<const Buffer> read, qk_stream stream);

// For memory that is a handle's, and so is known to be addressable.
void require_apart(std::span<const Buffer> written, const Buffer &other);

}  // namespace qk
