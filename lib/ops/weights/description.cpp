#include "lib/ops/weights/description.h"

#include <bit>
#include <numeric>
#include <utility>

#include "lib/core/error.h"
#include "lib/core/formats/code_type.h"
#include "lib/core/formats/codebook.h"
#include "lib/import/ggml_types.h"
#include "lib/import/importer.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

// An arrangement has these three flags. For irregular groups it also has span_columns, which is a
// multiple of 16, and stored_k above the low byte.
constexpr int64_t kHasColumnMap = 1;
constexpr int64_t kHasWideScales = 2;
constexpr int64_t kHasBlockScales = 4;

int64_t arrangement_of(const BlockHeader &header) {
  const WeightFormat &format = header.format;
  const int64_t columns = format.stored_k << 8 | format.scales.span_columns |
                          (format.has_column_map ? kHasColumnMap : 0);
  return (header.group_size == 0 ? columns : 0) | (format.has_wide_scales ? kHasWideScales : 0) |
         (format.has_block_scales ? kHasBlockScales : 0);
}

// The format begins with the most stored columns that its groups can need.
void take_arrangement(WeightFormat &format, int64_t arrangement) {
  const int64_t stored_k = arrangement >> 8;
  const auto span = static_cast<uint8_t>(arrangement & 0xf8);
  const bool mapped = (arrangement & kHasColumnMap) != 0;
  require(stored_k >= format.k && stored_k <= format.stored_k &&
              (mapped ? stored_k % kMinSpan == 0 : stored_k == format.k) && span >= kMinSpan &&
              std::has_single_bit(span),
          "arrangement is ", arrangement,
          ", but with a group_size of 0 it must be what qk_get_weights_format gave");
  format.stored_k = stored_k;
  format.scales.span_columns = span;
  format.has_column_map = mapped;
}

void take_ggml_type(WeightFormat &format, const ggml::Type &type) {
  require(format.k % type.columns == 0, "k is ", format.k, ", but a block of ", type.name, " has ",
          type.columns, " columns");
  format.id = format_named(type.format);
  format.ggml_type = static_cast<uint8_t>(type.id);
  format.scales = type.scale_format();
  if (format.scales.span_columns == format.k) {
    format.scales.span_columns = 0;
  }
}

}  // namespace

bool is_gated(uint64_t flags) {
  require_flags(flags, QK_WEIGHTS_GATED, "QK_WEIGHTS_*");
  return flags != 0;
}

void require_gatable(int64_t n, bool has_transforms) {
  if (has_transforms) {
    fail(QK_UNSUPPORTED, "a whole QuIP# layer cannot be gated, since its transform mixes its rows");
  }
  require(n % 2 == 0, "n is ", n, ", but gated weights have as many rows in the gate as in up");
}

void require_scale_type(const FormatTraits &traits, DType type) {
  require(is_float(type) || (traits.has_byte_scales && is_float8(type)), "scale_type is ", type,
          ", but must be a float type", traits.has_byte_scales ? "" : " of 16 or 32 bits");
}

qk_weights_format describe_format(const BlockHeader &header) {
  const WeightFormat &format = header.format;
  const bool plain = format.traits().is_scalar();
  const ggml::Type *blocks = ggml::find_type(format.ggml_type);
  return {.struct_size = 0,
          .bits = format.bits(),
          .n = format.n,
          .k = format.k,
          .group_size = header.group_size,
          .groups = header.groups,
          .layout = blocks != nullptr ? QK_LAYOUT_GGUF : (plain ? QK_LAYOUT_PLAIN : QK_LAYOUT_QUIP),
          .scale_type = plain ? static_cast<qk_dtype>(format.scales.type) : 0,
          .zero_type = format.scales.has_zeros ? qk_dtype{QK_UINT8} : 0,
          .offset_type = static_cast<qk_dtype>(format.scales.offset_type),
          .codebook = codebook_of(format.id),
          .has_transforms = format.has_transforms ? 1 : 0,
          .residual_scale = format.residual_scale(),
          .arrangement = arrangement_of(header),
          .flags = format.is_gated ? uint64_t{QK_WEIGHTS_GATED} : 0,
          .ggml_type = format.ggml_type,
          .row_size = blocks == nullptr ? 0 : blocks->row_bytes(format.k),
          .code_type = code_type_of(format.id),
          .has_row_factors = format.scales.has_row_factors ? 1 : 0};
}

BlockHeader described_header(const Backend &backend, const qk_weights_format &description) {
  WeightFormat format = largest_format(description);
  if (description.codebook != 0) {
    format.residual_scale_bits =
        bit_cast<uint32_t>(residual_of(format.id, description.residual_scale).scale);
    return make_header(backend, format, 1, QK_PER_CHANNEL);
  }
  require(description.zero_type == 0 || description.zero_type == QK_UINT8, "zero_type is ",
          DType{description.zero_type}, ", but packed weights have uint8 zero points, or none");
  format.has_wide_scales = (description.arrangement & kHasWideScales) != 0;
  format.has_block_scales = (description.arrangement & kHasBlockScales) != 0;
  if (format.ggml_type != 0) {
    const int64_t span = format.scales.span_columns;
    return make_header(backend, format, format.spans(), span == 0 ? int64_t{QK_PER_CHANNEL} : span);
  }
  if (description.group_size == 0) {
    require(description.groups <= format.k, "groups is ", description.groups, ", but k is only ",
            format.k);
    take_arrangement(format, description.arrangement);
    return make_header(backend, format, description.groups, 0);
  }
  const int64_t size = columns_per_group(description.group_size, format.k);
  return make_header(backend, format, ceil_div(format.k, size),
                     size == format.k ? int64_t{QK_PER_CHANNEL} : size);
}

WeightFormat largest_format(const qk_weights_format &description) {
  const auto [n, k] = std::pair(description.n, description.k);
  require(n >= 1 && n <= kMaxDimension && k >= 1 && k <= kMaxDimension, "n is ", n, " and k is ", k,
          ", but each must be from 1 to ", kMaxDimension);
  WeightFormat format;
  format.n = n;
  format.k = k;
  format.stored_k = k;
  const int32_t has_transforms = description.has_transforms;
  require(has_transforms == 0 || (has_transforms == 1 && description.codebook != 0),
          "has_transforms is ", has_transforms, ", but must be 0, or 1 with a codebook");
  format.is_gated = is_gated(description.flags);
  if (format.is_gated) {
    require_gatable(n, has_transforms == 1);
  }
  if (description.ggml_type != 0) {
    require(description.codebook == 0, "codebook is ", description.codebook,
            ", but must be 0 with a ggml_type");
    take_ggml_type(format, ggml::computed_type(description.ggml_type));
    return format;
  }
  format.scales.has_row_factors = description.has_row_factors == 1;
  require(description.has_row_factors == 0 ||
              (format.scales.has_row_factors && description.codebook == 0 &&
               is_float8(DType{description.scale_type})),
          "has_row_factors is ", description.has_row_factors,
          ", but must be 0, or 1 with one-byte scales");
  if (description.codebook != 0) {
    require(description.code_type == 0, "code_type is ", description.code_type,
            ", but must be 0 with a codebook");
    format.id = codebook_format(description.codebook, description.bits);
    format.scales.type = DType::kFloat32;
    format.has_transforms = has_transforms == 1;
    require_codebook_shape(n, k, format.has_transforms);
    return format;
  }
  format.id = scalar_format(description.code_type, description.bits);

  format.scales.type = DType{description.scale_type};
  format.scales.offset_type = DType{description.offset_type};
  const auto zero_type = DType{description.zero_type};
  require_scale_type(format.traits(), format.scales.type);
  require(
      format.traits().has_zero_point || (zero_type == DType::kNone && !format.scales.has_offsets()),
      "zero_type or offset_type is set, but ", format.traits().name, " has neither");
  require(is_float(format.scales.offset_type) || !format.scales.has_offsets(), "offset_type is ",
          format.scales.offset_type, ", but must be a float type, or 0");
  format.scales.has_zeros = zero_type != DType::kNone;
  require(size_of(zero_type) != 0 || !format.scales.has_zeros, "zero_type is ", zero_type,
          ", but must be a qk_dtype, or 0");
  if (format.scales.has_zeros && zero_type != DType::kUInt8) {
    format.scales.offset_type = DType::kFloat32;  // for zero points that are not codes
  }

  if (description.group_size == 0) {
    require(description.groups >= 1, "groups is ", description.groups,
            ", but must be positive when group_size is 0");
    format.stored_k = round_up(k + (kMinSpan - 1) * std::min(description.groups, k), kMinSpan);
    format.scales.span_columns = kMinSpan;
    format.has_column_map = true;
  } else if (const int64_t size = columns_per_group(description.group_size, k); size < k) {
    const int64_t padded_size = round_up(size, kMinSpan);
    format.scales.span_columns = static_cast<int32_t>(std::gcd(padded_size, kMaxSpan));
    format.has_column_map = padded_size != size;
    format.stored_k =
        format.has_column_map ? k / size * padded_size + round_up(k % size, kMinSpan) : k;
  }
  format.stored_k = std::min(format.stored_k, kMaxDimension);
  return format;
}

}  // namespace qk
