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

namespace qk {

class Weights {
 public:
  // Allocates the block unless the placement names one. Writes nothing to it.
  Weights(std::shared_ptr<Backend> backend, const BlockHeader &header, const Placement &placement);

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

  // Whether the block lies between the matrix's first element and its last.
  [[nodiscard]] bool block_meets(const Matrix &matrix) const;

 private:
  struct Release {
    Backend *backend;
    void operator()(void *memory) const noexcept;
  };

  std::shared_ptr<Backend> backend_;
  BlockHeader header_;
  BlockSections sections_;
  std::unique_ptr<void, Release> owned_;
  char *block_;
  PackedWeights packed_;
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
};

Weights pack_weights(const std::shared_ptr<Backend> &backend, Job &job, const PackRequest &request);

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
};

Weights quantize_weights(const std::shared_ptr<Backend> &backend, Job &job,
                         const QuantizeRequest &request);

Weights attach_weights(const std::shared_ptr<Backend> &backend, Job &job,
                       const Placement &placement);

void unpack_weights(const Weights &weights, Job &job, const TensorSet &tensors);

void dequantize(const Weights &weights, const Tensor &out, qk_stream stream);

void gather_rows(const Weights &weights, const qk_gather_args &args, qk_stream stream);

// What qk_get_weights_format tells.
qk_weights_format describe_format(const BlockHeader &header);

// A format that takes at least as much room as any weights with this description.
WeightFormat largest_format(const qk_weights_format &description);

}  // namespace qk
