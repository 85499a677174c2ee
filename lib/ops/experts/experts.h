// A handle on the block of a layer's experts, and the operations that make and use one.
#pragma once

#include <qkernels.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "lib/ops/experts/block.h"
#include "lib/ops/weights/weights.h"

namespace qk {

class Experts {
 public:
  // On the caller's block or, if the placement names none, on `owned`. Reads none of it.
  Experts(std::shared_ptr<Backend> backend, const ExpertsHeader &header, const Placement &placement,
          std::shared_ptr<void> owned = nullptr);

  [[nodiscard]] Backend &backend() const { return *backend_; }
  [[nodiscard]] const ExpertsHeader &header() const { return header_; }
  [[nodiscard]] const ExpertsSections &sections() const { return sections_; }
  [[nodiscard]] char *block() const { return block_; }
  [[nodiscard]] const PackedExperts &packed() const { return packed_; }

  // One matrix, where it lies.
  [[nodiscard]] Weights weights_of(int index, qk_projection projection) const;

  // For a block that is filled one expert at a time.
  void note_empty();
  void note_packed(int index);

  // Refuses an expert that is not there, and a block that has since been packed in another format.
  void require_place(int index) const;

  // For a compute call that is about to read the block.
  void note_use(qk_stream stream) const;

 private:
  struct Gaps {
    std::vector<std::atomic<bool>> is_packed;
    std::atomic<size_t> count;
  };

  std::shared_ptr<Backend> backend_;
  ExpertsHeader header_;
  ExpertsSections sections_;
  std::shared_ptr<void> owned_;
  char *block_;
  bool early_reads_;
  PackedExperts packed_;
  std::unique_ptr<Gaps> gaps_;    // null if the block was whole from the start
  std::unique_ptr<Claim> claim_;  // after the block, so that it ends before that is used again
};

struct ExpertRequest {
  PackRequest up;
  PackRequest down;
  std::optional<Tensor> gate_bias{};
  std::optional<Tensor> up_bias{};
  std::optional<Tensor> down_bias{};

  [[nodiscard]] bool has_bias() const { return gate_bias || up_bias || down_bias; }
};

struct ExpertsRequest {
  ExpertsSettings settings;
  Placement placement{};
  std::vector<ExpertRequest> experts{};  // all of them, or none
  std::optional<qk_weights_format> up_format{};
  std::optional<qk_weights_format> down_format{};
};

// For a request that gives both formats.
ExpertsHeader declared_header(const Backend &backend, const ExpertsRequest &request);

// The header that pack_experts() would give.
ExpertsHeader plan_experts(Backend &backend, Job &job, const ExpertsRequest &request);

Experts pack_experts(const std::shared_ptr<Backend> &backend, Job &job,
                     const ExpertsRequest &request);

void pack_expert(Experts &experts, Job &job, int index, const ExpertRequest &request);

Experts attach_experts(const std::shared_ptr<Backend> &backend, const ExpertsRequest &request,
                       qk_stream stream);

void moe(const Experts &experts, const qk_moe_args &args, qk_stream stream);

GemmSummary summarize_moe(const Experts &experts, const qk_moe_args &args);

int64_t max_moe_workspace_bytes(const Backend &backend, const ExpertsHeader &header,
                                int64_t max_tokens, int top_k);

}  // namespace qk
