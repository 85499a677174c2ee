// Compute calls of every kind, each of which writes a dense y wherever it is told to.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/embeddings.h"
#include "tests/support/experts.h"
#include "tests/support/product.h"

namespace qk::test {

struct MixedCall {
  std::string name;
  int64_t y_bytes;
  std::function<qk_status(void *y, qk_stream stream)> enqueue;  // any thread may call it
};

// Owns the calls' weights, experts, tables and inputs, but not the context.
class MixedCalls {
 public:
  // There are products by every kind of weights for each of `batch_sizes`.
  MixedCalls(qk_context *context, const std::vector<int64_t> &batch_sizes);

  [[nodiscard]] const std::vector<MixedCall> &all() const { return calls_; }

 private:
  void add_weights(const std::string &name, OwnedWeights weights);
  void add_product(const std::string &name, const qk_weights *weights, const CallSpec &spec);
  void add_gathering(const std::string &name, const qk_weights *weights);
  void add_fused_products();
  void add_products_that_may_round_x();
  void add_experts(const std::string &name, const ExpertsSpec &spec);
  void add_transform(int64_t length, int64_t m);
  void add_tables();
  void add_bags(const std::string &name, const Features &features, const Batch &batch);

  qk_context *context_;
  std::vector<int64_t> batch_sizes_;
  std::vector<OwnedWeights> weights_;
  std::deque<Product> products_;
  std::vector<OwnedExperts> experts_;
  std::deque<Moe> mixtures_;
  std::deque<DeviceMatrix> inputs_;
  std::deque<Table> tables_;
  std::deque<BagCall> bags_;
  std::vector<MixedCall> calls_;
};

// Runs a call alone, and gives the bytes of y.
Bytes result_of(qk_context *context, const MixedCall &call);

}  // namespace qk::test
