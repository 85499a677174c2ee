#include "lib/ops/weights/weights.h"

#include <utility>

#include "lib/core/error.h"
#include "lib/ops/operands.h"
#include "lib/ops/quip/layer.h"

namespace qk {

Weights::Weights(std::shared_ptr<Backend> backend, const BlockHeader &header,
                 const Placement &placement, std::shared_ptr<void> owned)
    : backend_(std::move(backend)),
      header_(header),
      sections_(block_sections(*backend_, header.format)),
      owned_(std::move(owned)),
      block_(static_cast<char *>(owns_block() ? owned_.get() : placement.block)),
      claim_(std::make_unique<Claim>(block_, sections_.end, header)) {
  packed_.format = header.format;
  packed_.payload = block_ + sections_.payload;
  if (header.format.has_column_map) {
    packed_.column_map = reinterpret_cast<const int32_t *>(block_ + sections_.column_map);
  }
  packed_.early_reads = owns_block() || placement.early_reads;
}

Matrix Weights::block_range() const { return byte_range(block_, sections_.end); }

void Weights::note_use(qk_stream stream) const {
  require_current();
  if (!claim_->is_captured() && backend_->is_capturing(stream)) {
    claim_->note_capture();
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
  return attach_weights_as(backend, header, placement, job.stream());
}

Weights attach_weights_as(const std::shared_ptr<Backend> &backend, const BlockHeader &header,
                          const Placement &placement, qk_stream stream) {
  require(placement.block != nullptr, "block is NULL");
  require_usable(*backend, placement, block_sections(*backend, header.format).end);
  backend->products().prepare(header.format.id, stream);
  return {backend, header, placement};
}

void dequantize(const Weights &weights, const Tensor &out, qk_stream stream) {
  const WeightFormat &format = weights.packed().format;
  out.require_type(kFloatTypes);
  const Matrix matrix = out.matrix(format.n, format.k, "[n, k]");
  require_distinct_elements(matrix, out.name);
  require(!extents_meet(weights.block_range(), matrix), "tensor 'out' overlaps the weights' block");
  weights.backend().require_addressable(out.data, "out->data", stream);
  weights.note_use(stream);
  if (format.has_transforms) {
    dequantize_layer(weights, matrix, stream);
  } else {
    weights.backend().products().dequantize(weights.packed(), matrix, stream);
  }
}

}  // namespace qk
