// ggml's types of tensor. A row is a run of *blocks*, each of which holds some columns' codes and
// scales. In the code for GGUF, a block is always that, and never packed weights.
#pragma once

#include <qkernels.h>

#include <span>

#include "lib/core/formats/format.h"

namespace qk::ggml {

// Some bits of each of a block's numbers. They lie within one byte.
struct Field {
  int bits = 0;
  int (*first_bit)(int index) = nullptr;
};

// Each is ((low | high << low.bits) ^ flipped_bits) - bias.
struct Numbers {
  Field low;
  Field high{};
  int flipped_bits = 0;
  int bias = 0;
};

// With `scales`, the block's floats are super-scales, and its offsets are subtracted.
struct Type {
  qk_ggml_type id;
  const char *name;
  int columns;  // of a block
  int bytes;
  const char *format = nullptr;  // if the library computes it; else the rest is unset
  Numbers codes{};
  int scale_at = 0;   // the byte of a float16, or of an E8M0
  int offset_at = 0;  // of a float16, or 0 if there is none; with one, the zero point is 0
  Numbers scales{};
  Numbers offsets{};
  DType scale_type = DType::kFloat16;

  [[nodiscard]] bool is_two_level() const { return scales.low.bits != 0; }
  [[nodiscard]] int64_t row_bytes(int64_t k) const { return k / columns * bytes; }
  [[nodiscard]] bool has_offsets() const { return offset_at != 0; }

  // Of weights that are whole blocks.
  [[nodiscard]] ScaleFormat scale_format() const;
};

// Every quantized type of the GGUF specification.
std::span<const Type> quantized_types();

// Null if that is none of them.
const Type *find_type(qk_ggml_type id);

// Refuses one that the library does not compute.
const Type &computed_type(qk_ggml_type id);

}  // namespace qk::ggml
