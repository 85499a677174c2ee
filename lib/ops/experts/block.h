// The block of a layer's experts. Each matrix in it is a whole block of weights:
//
//   header | up[experts] | down[experts] | up's biases | down's biases (float32, optional)
#pragma once

#include <array>
#include <cstdint>

#include "lib/core/activation.h"
#include "lib/ops/weights/block.h"

namespace qk {

// What does not depend on the matrices.
struct ExpertsSettings {
  int32_t count = 0;
  uint32_t flags = 0;  // QK_EXPERTS_*
  ActivationKind activation = ActivationKind::kNone;
  uint32_t unused = 0;  // in place of padding
  double alpha = 0;     // these two as the caller gave them
  double limit = 0;

  bool operator==(const ExpertsSettings &) const = default;

  [[nodiscard]] bool has_biases() const { return (flags & QK_EXPERTS_BIASES) != 0; }
};

struct ExpertsHeader {
  std::array<char, 8> magic{};
  ExpertsSettings settings;
  BlockHeader up;
  BlockHeader down;
  uint64_t checksum = 0;  // of the fields above

  [[nodiscard]] Activation activation() const;

  // For a Claim: equal just if the headers are, and never to that of any weights.
  [[nodiscard]] BlockHeader identity() const;
};

void require_expert_count(int64_t count);

// Refuses parts that do not make a layer together.
ExpertsHeader make_experts_header(const ExpertsSettings &settings, const BlockHeader &up,
                                  const BlockHeader &down);

// Refuses a header that this build did not write for this type of device.
void require_own_header(const Backend &backend, const ExpertsHeader &header);

// Byte offsets from the start of the block.
struct ExpertsSections {
  struct Matrices {
    int64_t first;
    int64_t stride;
    int64_t biases;

    [[nodiscard]] int64_t at(int expert) const { return first + expert * stride; }
  };
  Matrices up;
  Matrices down;
  int64_t end;
};

ExpertsSections experts_sections(const Backend &backend, const ExpertsHeader &header);

}  // namespace qk
