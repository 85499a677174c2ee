#include "lib/cpu/strips.h"

#include <bit>

namespace qk::cpu {
namespace {

int64_t code_bytes(const WeightFormat &format) {
  return strip_count(format) * kStripRows * padded_columns(format) * format.bits() / 8;
}

int64_t plane_bytes(const WeightFormat &format, Plane plane) {
  if (plane == kOffsets && shares_bytes(format)) {
    return 0;
  }
  return strip_count(format) * kStripRows * format.entries(plane) *
         size_of(format.scales.type_of(plane));
}

}  // namespace

Strips::Strips(const WeightFormat &weight_format, void *payload)
    : format(weight_format),
      bits(format.bits()),
      default_zero(format.scales.is_unsigned ? 0 : format.traits().default_zero()),
      has_nibbles(shares_bytes(format)),
      steps(padded_columns(format) / kStepColumns),
      words(static_cast<uint32_t *>(payload)) {
  uint8_t *next = static_cast<uint8_t *>(payload) + code_bytes(format);
  for (const Plane plane : kPlanes) {
    planes[plane] = plane == kOffsets && has_nibbles ? planes[kScales] : next;
    entries[plane] = format.entries(plane);
    // 0 columns give a shift of 32, which puts every column in entry 0.
    shifts[plane] = std::countr_zero(static_cast<uint32_t>(format.scales.columns_of(plane)));
    next += plane_bytes(format, plane);
  }
}

Strips::Strips(const PackedWeights &weights)
    : Strips(weights.format, const_cast<void *>(weights.payload)) {}

int64_t Strips::payload_bytes(const WeightFormat &format) {
  int64_t bytes = code_bytes(format);
  for (const Plane plane : kPlanes) {
    bytes += plane_bytes(format, plane);
  }
  return bytes;
}

}  // namespace qk::cpu
