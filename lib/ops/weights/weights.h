// A handle on a block, and the operations that make and use one.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lib/core/backend.h"
#include "lib/core/formats/codebook.h"
#include "lib/core/tensor.h"
#include "lib/ops/weights/block.h"
#include "lib/ops/weights/claim.h"

namespace qk {

class Weights {
 public:
  // On the caller's block or, if the placement names none, on `owned`. Reads none of it.
  Weights(std::shared_ptr<Backend> backend, const BlockHeader &header, const Placement &placement,
          std::shared_ptr<void> owned = nullptr);

  [[nodiscard]] Backend &backend() const { return *backend_; }
  [[nodiscard]] const BlockHeader &header() const { return header_; }
  [[nodiscard]] const BlockSections &sections() const { return sections_; }
  [[nodiscard]] char *block() const { return block_; }
  [[nodiscard]] bool owns_block() const { return owned_ != nullptr; }
  [[nodiscard]] const PackedWeights &packed() const { return packed_; }

  // Of a whole layer, in device memory.
  [[nodiscard]] LayerScales<const float> layer_scales() const {
    return {reinterpret_cast<const float *>(block_ + sections_.layer_scales), packed_.format.n,
            packed_.format.k};
  }

  [[nodiscard]] Matrix block_range() const;

  // Refuses weights whose block has since been packed in another format.
  void require_current() const { claim_->require_current(); }

  // For a compute call that is about to read the block: checks that, and notes a capture.
  void note_use(qk_stream stream) const;

 private:
  std::shared_ptr<Backend> backend_;
  BlockHeader header_;
  BlockSections sections_;
  std::shared_ptr<void> owned_;
  char *block_;
  PackedWeights packed_;
  std::unique_ptr<Claim> claim_;  // after the block, so that it ends before that is used again
};

// A count of 0 means up to the end.
struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

struct Part {
  TensorSet tensors;
  Range rows;
  Range columns;
};

struct PackRequest {
  qk_layout layout = 0;
  std::vector<Part> parts;
  int bits = 0;
  int64_t group_size = 0;
  Placement placement;
  qk_zero_rule zero_rule = 0;
  qk_codebook codebook = 0;
  double residual_scale = 0;
  std::optional<FormatId> format{};  // as in ImportRequest
  std::optional<qk_weights_format> declared{};
  bool gated = false;
  qk_ggml_type ggml_type = 0;
  bool interleaved = false;  // the rows of gated parts are already gate, up, gate, ...
  int group_rows = 0;
};

Weights pack_weights(const std::shared_ptr<Backend> &backend, Job &job, const PackRequest &request);

// The header that those weights would have.
BlockHeader plan_packing(Backend &backend, Job &job, const PackRequest &request);

struct QuantizeRequest {
  Tensor weight;
  int bits = 0;
  int64_t group_size = 0;
  bool asymmetric = false;
  DType scale_type = DType::kNone;
  Placement placement;
  qk_codebook codebook = 0;
  uint32_t seed = 0;
  std::optional<FormatId> format{};  // a scalar one, in place of `bits`
  bool gated = false;
  float largest_weight = 0;
};

Weights quantize_weights(const std::shared_ptr<Backend> &backend, Job &job,
                         const QuantizeRequest &request);

Weights attach_weights(const std::shared_ptr<Backend> &backend, Job &job,
                       const Placement &placement);

// The same without waiting, for a caller who knows the block's header.
Weights attach_weights_as(const std::shared_ptr<Backend> &backend, const BlockHeader &header,
                          const Placement &placement, qk_stream stream);

void unpack_weights(const Weights &weights, Job &job, const TensorSet &tensors);

void dequantize(const Weights &weights, const Tensor &out, qk_stream stream);

void gather_rows(const Weights &weights, const qk_gather_args &args, qk_stream stream);

}  // namespace qk
