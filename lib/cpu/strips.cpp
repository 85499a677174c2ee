#include "lib/cpu/strips.h"

#include <bit>

namespace qk::cpu {
namespace {

int64_t code_bytes(const WeightFormat &format) {
  return strip_count(format) * kStripRows * padded_columns(format) * format.bits() / 8;
}

int64_t plane_bytes(const WeightFormat &format, DType type) {
  return strip_count(format) * kStripRows * format.spans() * size_of(type);
}

}  // namespace

Strips::Strips(const WeightFormat &weight_format, void *payload)
    : format(weight_format),
      bits(format.bits()),
      // A span of 0 columns gives a shift of 32, which puts every column in span 0.
      span_shift(std::countr_zero(static_cast<uint32_t>(format.span_columns))),
      spans(format.spans()),
      steps(padded_columns(format) / kStepColumns),
      words(static_cast<uint32_t *>(payload)),
      scales(static_cast<std::byte *>(payload) + code_bytes(format)),
      offsets(scales + plane_bytes(format, format.scale_type)),
      zeros(reinterpret_cast<uint8_t *>(offsets + plane_bytes(format, format.offset_type))) {}

Strips::Strips(const PackedWeights &weights)
    : Strips(weights.format, const_cast<void *>(weights.payload)) {}

int64_t Strips::payload_bytes(const WeightFormat &format) {
  return code_bytes(format) + plane_bytes(format, format.scale_type) +
         plane_bytes(format, format.offset_type) +
         plane_bytes(format, format.has_zeros ? DType::kUInt8 : DType::kNone);
}

}  // namespace qk::cpu
