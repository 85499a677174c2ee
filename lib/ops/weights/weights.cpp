#include "lib/ops/weights/weights.h"

#include <numeric>
#include <utility>

#include "lib/core/error.h"
#include "lib/import/importer.h"
#include "lib/ops/operands.h"
#include "lib/ops/quip/layer.h"

namespace qk {

Weights::Weights(std::shared_ptr<Backend> backend, const BlockHeader &header,
                 const Placement &placement)
    : backend_(std::move(backend)),
      header_(header),
      sections_(block_sections(*backend_, header.format)),
      owned_(nullptr, Release{backend_.get()}),
      block_(static_cast<char *>(placement.block)) {
  if (block_ == nullptr) {
    owned_.reset(backend_->allocate(sections_.end));
    block_ = static_cast<char *>(owned_.get());
  } else {
    require_usable(*backend_, placement, sections_.end);
  }
  packed_.format = header.format;
  packed_.payload = block_ + sections_.payload;
  if (header.format.has_column_map) {
    packed_.column_map = reinterpret_cast<const int32_t *>(block_ + sections_.column_map);
  }
  packed_.early_reads = owns_block() || placement.early_reads;
}

bool Weights::block_meets(const Matrix &matrix) const {
  return extents_meet(byte_range(block_, sections_.end), matrix);
}

void Weights::Release::operator()(void *memory) const noexcept {
  try {
    backend->release(memory);
  } catch (const std::exception &) {  // NOLINT(bugprone-empty-catch)
    // Only a device that has failed or shut down refuses, and its memory has gone with it.
  }
}

Weights attach_weights(const std::shared_ptr<Backend> &backend, Job &job,
                       const Placement &placement) {
  require(placement.block != nullptr, "block is NULL");
  BlockHeader header;
  require_usable(*backend, placement, sizeof header);
  job.await(placement.block);
  job.copy(&header, placement.block, sizeof header);
  require_own_header(*backend, header);
  backend->prepare(header.format.id, job.stream());
  return {backend, header, placement};
}

void dequantize(const Weights &weights, const Tensor &out, qk_stream stream) {
  const WeightFormat &format = weights.packed().format;
  out.require_type(kFloatTypes);
  const Matrix matrix = out.matrix(format.n, format.k, "[n, k]");
  require_distinct_elements(matrix, out.name);
  require(!weights.block_meets(matrix), "tensor 'out' overlaps the weights' block");
  weights.backend().require_addressable(out.data, "out->data", stream);
  if (format.has_transforms) {
    dequantize_layer(weights, matrix, stream);
  } else {
    weights.backend().dequantize(weights.packed(), matrix, stream);
  }
}

qk_weights_format describe_format(const BlockHeader &header) {
  const WeightFormat &format = header.format;
  const bool plain = format.traits().is_scalar();
  return {.struct_size = 0,
          .bits = format.bits(),
          .n = format.n,
          .k = format.k,
          .group_size = header.group_size,
          .groups = header.groups,
          .layout = plain ? QK_LAYOUT_PLAIN : QK_LAYOUT_QUIP,
          .scale_type = plain ? static_cast<qk_dtype>(format.scales.type) : 0,
          .zero_type = format.scales.has_zeros ? qk_dtype{QK_UINT8} : 0,
          .offset_type = static_cast<qk_dtype>(format.scales.offset_type),
          .codebook = codebook_of(format.id),
          .has_transforms = format.has_transforms ? 1 : 0,
          .residual_scale = format.residual_scale()};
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
  if (description.codebook != 0) {
    format.id = codebook_format(description.codebook, description.bits);
    format.scales.type = DType::kFloat32;
    format.has_transforms = has_transforms == 1;
    require_codebook_shape(n, k, format.has_transforms);
    return format;
  }
  format.id = integer_format(description.bits);

  format.scales.type = DType{description.scale_type};
  format.scales.offset_type = DType{description.offset_type};
  const auto zero_type = DType{description.zero_type};
  require(is_float(format.scales.type), "scale_type is ", format.scales.type,
          ", but must be a float type");
  require(is_float(format.scales.offset_type) || !format.scales.has_offsets(), "offset_type is ",
          format.scales.offset_type, ", but must be a float type, or 0");
  format.scales.has_zeros = zero_type != DType::kNone;
  require(is_qk_dtype(zero_type) || !format.scales.has_zeros, "zero_type is ", zero_type,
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
    format.stored_k = format.has_column_map ? padded_size * ceil_div(k, size) : k;
  }
  format.stored_k = std::min(format.stored_k, kMaxDimension);
  return format;
}

}  // namespace qk
