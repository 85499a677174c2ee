// Into and out of the layout of kernels/formats/tile_layout.h.
#pragma once

#include "lib/core/job.h"
#include "lib/cuda/queue.h"

namespace qk::cuda {

class CudaPacker final : public Packer {
 public:
  explicit CudaPacker(const Queue &queue) : queue_(queue) {}

  std::optional<Position> find_bad_code(const WeightFormat &format,
                                        const CodeSource &source) override;
  void pack(const WeightFormat &format, std::span<const Piece> pieces, void *payload) override;
  Parameters unpack_parameters(const PackedWeights &weights) override;
  void unpack_codes(const PackedWeights &weights, uint8_t *codes) override;

 private:
  const Queue &queue_;
};

}  // namespace qk::cuda
