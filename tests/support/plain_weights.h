// Weights in the plain layout, or as the codes of a codebook: random ones, their exact values, and
// the way in and out of a handle.
#pragma once

#include <iosfwd>
#include <vector>

#include "tests/support/codebooks.h"
#include "tests/support/device_memory.h"

namespace qk::test {

inline constexpr int kEveryWidth[] = {2, 3, 4, 8};

enum class Zeros { kNone, kInteger, kFloat };

enum class GroupIndex {
  kNone,
  kShuffled,  // the usual groups with their columns in any order, as in activation order
  kUnequal,   // groups of any size around group_size, two of them empty
};

struct WeightsSpec {
  int64_t n = 48;
  int64_t k = 256;
  qk_codebook codebook = 0;  // with one, k is a multiple of 8, and only the seed counts below
  int bits = 4;
  int64_t group_size = 128;
  qk_dtype scale_type = QK_FLOAT16;
  Zeros zeros = Zeros::kNone;
  qk_dtype offset_type = 0;
  GroupIndex g_idx = GroupIndex::kNone;
  double magnitude = 0.1;  // of half the range of a group
  uint64_t seed = 1;       // of the values; a g_idx depends on k and group_size alone
  bool gated = false;
  qk_code_type code_type = QK_CODES_INTEGER;  // or QK_CODES_E4M3, with 8 bits
  // Rows share their scales in the shortest blocks that a GPU takes for such. A gate has its own.
  bool in_blocks = false;
};

std::ostream &operator<<(std::ostream &out, const WeightsSpec &spec);

struct PlainWeights {
  int bits = 0;
  int64_t group_size = 0;
  HostMatrix codes;
  HostMatrix scales;
  HostMatrix zeros;  // these three may be absent
  HostMatrix offsets;
  HostMatrix g_idx;          // one row
  qk_codebook codebook = 0;  // with one there are only codes: int32 [n, k / 8]
  double residual_scale = 0;
  bool gated = false;
  qk_code_type code_type = QK_CODES_INTEGER;

  bool operator==(const PlainWeights &) const = default;

  [[nodiscard]] int64_t n() const { return codes.rows; }
  [[nodiscard]] int64_t k() const { return codes.columns * (codebook != 0 ? kCodeColumns : 1); }
  [[nodiscard]] int64_t group_of(int64_t column) const;

  // The definition of W.
  [[nodiscard]] double at(int64_t row, int64_t column) const;

  // Those present, in the order above.
  [[nodiscard]] std::vector<qk_tensor> tensors() const;
};

PlainWeights random_weights(const WeightsSpec &spec);

// Weights in groups of 128 with one float16 scale, in which q - z is `steps_at`.
PlainWeights weights_from_steps(int64_t n, int64_t k, int bits, double scale,
                                const std::function<double(int64_t, int64_t)> &steps_at);

PlainWeights rows_of(const PlainWeights &plain, Range rows);

// Of integer codes. They keep every group, and get a g_idx.
PlainWeights columns_of(const PlainWeights &plain, Range columns);

// Weights that take each path through packing: every width, every plane and every kind of group.
std::vector<WeightsSpec> varied_weights();

// Arguments that pack all of some weights as one part. A test may change any of them first.
struct PackCall {
  explicit PackCall(const PlainWeights &plain);
  PackCall(const PackCall &) = delete;
  PackCall &operator=(const PackCall &) = delete;

  [[nodiscard]] OwnedWeights run(qk_context *context, qk_stream stream = nullptr) const;

  std::vector<qk_tensor> tensors;
  qk_part part = sized<qk_part>();
  qk_pack_args args = sized<qk_pack_args>();
};

inline OwnedWeights pack(qk_context *context, const PlainWeights &plain) {
  return PackCall(plain).run(context);
}

// Into a block of the caller's.
OwnedWeights pack_into(qk_context *context, const PlainWeights &plain, const DeviceBuffer &block,
                       uint64_t block_flags = 0);

// Unwritten tensors of the types and shapes that unpacking takes.
PlainWeights blank_weights(const qk_weights_format &format);

PlainWeights unpack(const qk_weights *weights);

HostMatrix dequantize(qk_context *context, const qk_weights *weights, qk_dtype type = QK_FLOAT32);

}  // namespace qk::test
