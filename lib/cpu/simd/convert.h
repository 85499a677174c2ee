// Contiguous elements to and from float32, as KernelSet describes.
#pragma once

#include <cstdint>

#include "lib/core/dtype.h"
#include "lib/cpu/simd/column.h"

namespace qk::cpu {

template <typename Simd>
[[gnu::flatten]] void widen(const void *source, DType type, int64_t count, float *destination) {
  int64_t i = 0;
  for (; i + kStripRows <= count; i += kStripRows) {
    Column<Simd>::load(source, type, i).store(destination + i);
  }
  for (; i < count; ++i) {
    destination[i] = load_float(source, type, i);
  }
}

template <typename Simd>
[[gnu::flatten]] void narrow(const float *source, int64_t count, DType type, void *destination) {
  int64_t i = 0;
  if (type == DType::kFloat16) {
    for (; i + Simd::kLanes <= count; i += Simd::kLanes) {
      Simd::store_float16(source + i, static_cast<uint16_t *>(destination) + i);
    }
  }
  for (; i < count; ++i) {  // compilers vectorize the other two types
    store_float(destination, type, i, source[i]);
  }
}

}  // namespace qk::cpu
