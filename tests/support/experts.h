// Random experts, and one call of qk_moe on guarded buffers with its check against a reference.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "tests/support/plain_weights.h"

namespace qk::test {

struct ExpertsSpec {
  int count = 5;
  int64_t hidden = 256;
  int64_t width = 128;
  WeightsSpec matrices{};  // but for their shapes, seeds and gating
  bool gated = true;
  qk_activation activation = QK_ACTIVATION_SILU;
  bool biases = false;
  uint32_t flags = 0;
};

// The tensors, and the arguments that pack them. A test may change any of those first.
struct PlainExperts {
  explicit PlainExperts(const ExpertsSpec &given);
  PlainExperts(const PlainExperts &) = delete;
  PlainExperts &operator=(const PlainExperts &) = delete;

  [[nodiscard]] OwnedExperts pack(qk_context *context) const;

  // In double precision.
  [[nodiscard]] std::vector<double> output(int index, const std::vector<double> &x) const;

  struct Expert {
    PlainWeights up;
    PlainWeights down;
    PackCall up_call{up};
    PackCall down_call{down};
    HostMatrix biases[3]{};  // of the gate, up and down
    qk_tensor bias_tensors[3]{};
  };

  ExpertsSpec spec;
  std::deque<Expert> experts;
  std::vector<qk_expert> structs;
  qk_experts_args args = sized<qk_experts_args>();
};

struct MoeSpec {
  int64_t tokens = 9;
  int top_k = 2;
  qk_dtype x_type = QK_FLOAT16;
  qk_dtype y_type = 0;
  qk_dtype id_type = QK_INT32;
  int64_t gap = 0;  // between the rows of x and of y
  bool addend = false;
  uint64_t flags = 0;
  uint64_t seed = 1;
  qk_x_precision x_precision = 0;
};

// Its ids are random, with repeats and some of -1. It has just the workspace that its plan tells.
struct Moe {
  Moe(qk_context *context, const qk_experts *experts, const MoeSpec &spec);

  void enqueue(qk_stream stream = nullptr) const { ok(qk_moe(packed, &args, stream)); }

  // Runs on the default stream and gives y.
  [[nodiscard]] HostMatrix run() const;

  // After the call has run: what is wrong with its result, or "". It compares a sample of tokens,
  // and allows what the types of x and y cost, or `tolerance` if that is more.
  [[nodiscard]] std::string fault(const PlainExperts &plain, double tolerance = 0) const;

  qk_context *owner;
  const qk_experts *packed;
  DeviceMatrix x;
  DeviceMatrix ids;
  DeviceMatrix weights;
  DeviceMatrix y;
  DeviceMatrix addend;
  DeviceBuffer workspace;
  qk_moe_args args = sized<qk_moe_args>();
};

qk_experts_info info_of(const qk_experts *experts);

}  // namespace qk::test
