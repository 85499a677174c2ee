// The tensors of one matrix in an outside layout, and a call that packs them.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "tests/support/plain_weights.h"

namespace qk::test {

using Index = std::vector<int64_t>;

// A dense array of any rank.
struct Array {
  Array() = default;
  // `value_at` gives an int32 element as its unsigned bits.
  Array(qk_dtype type, Index sizes, const std::function<double(const Index &)> &value_at);

  void set(const Index &index, double value);

  Index shape;
  HostMatrix elements;  // one row
};

struct Checkpoint {
  qk_layout layout = 0;
  int32_t bits = 0;  // these three as in qk_pack_args
  int64_t group_size = 0;
  qk_zero_rule zero_rule = 0;
  std::map<std::string, Array> tensors;
  PlainWeights plain;  // what they stand for
};

enum class Strides { kDense, kGaps, kFirstAxisFastest };

// A test may change any argument before it runs the call.
class CheckpointCall {
 public:
  // With no part yet, and the params of this checkpoint.
  CheckpointCall(qk_context *context, const Checkpoint &checkpoint);

  // Adds a part with the real rows of a copy of the checkpoint.
  qk_part &add(const Checkpoint &checkpoint, Strides strides = Strides::kDense,
               bool on_device = false);

  [[nodiscard]] OwnedWeights run() const;
  [[nodiscard]] qk_status status() const;

  qk_pack_args args = sized<qk_pack_args>();

 private:
  qk_tensor place(const std::string &name, const Array &array, Strides strides, bool on_device);

  qk_context *context_;
  std::vector<qk_part> parts_;
  std::deque<std::vector<qk_tensor>> lists_;
  std::deque<std::string> names_;
  std::deque<Bytes> host_memory_;
  std::deque<DeviceBuffer> device_memory_;
};

OwnedWeights pack(qk_context *context, const Checkpoint &checkpoint);
qk_status pack_status(qk_context *context, const Checkpoint &checkpoint);

}  // namespace qk::test
