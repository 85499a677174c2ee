// AutoGPTQ and GPTQModel: W = scales * (q - z). Codes run down the columns of qweight, and stored
// zero points along the rows of qzeros.

#include "lib/import/gptq.h"

#include <array>
#include <span>
#include <vector>

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

void require_zero_rule(qk_zero_rule rule, int bits) {
  require(rule >= QK_ZERO_RULE_NONE && rule <= QK_ZERO_RULE_CARRY3, "zero_rule is ", rule,
          ", but must be a QK_ZERO_RULE_* value, since the tensors cannot tell");
  require(rule != QK_ZERO_RULE_CARRY || bits != 3,
          "zero_rule is 'carry', but bits is 3, where it must be 'none', 'wrap' or 'carry3'");
  require(rule != QK_ZERO_RULE_CARRY3 || bits == 3, "zero_rule is 'carry3', but bits is ", bits,
          ", where it must be 'none', 'wrap' or 'carry'");
}

// What the writer subtracted from each whole word in this column of qzeros.
uint32_t subtracted_from_word(qk_zero_rule rule, int bits, int64_t column) {
  constexpr std::array<uint32_t, 3> kCarry3 = {0x24924924, 0x92492492, 0x49249249};
  if (rule == QK_ZERO_RULE_CARRY3) {
    return kCarry3[column % 3];
  }
  const uint32_t one_in_each_field = UINT32_MAX / ((1U << bits) - 1);
  return rule == QK_ZERO_RULE_CARRY ? one_in_each_field : 0;
}

void read_zero_points(const ImportRequest &request, ImportedMatrix &matrix) {
  const int bits = request.bits;
  const int64_t groups = matrix.scales.columns;
  const Tensor &qzeros = request.tensors.get("qzeros");
  qzeros.require_type({DType::kInt32});
  const Matrix stored = request.on_host(
      qzeros.matrix(groups, ceil_div(matrix.n * bits, kStreamWordBits), "[groups, n * bits / 32]"));
  matrix.zeros = matrix.allocate(DType::kUInt8, groups, matrix.n).transposed();
  read_gptq_zero_points(stored, bits, request.zero_rule, matrix.zeros);
}

}  // namespace

void read_gptq_zero_points(const Matrix &stored, int bits, qk_zero_rule rule, const Matrix &zeros) {
  std::vector<uint32_t> restored(stored.rows * stored.columns);
  uint32_t *word = restored.data();
  for (int64_t group = 0; group < stored.rows; ++group) {
    for (int64_t column = 0; column < stored.columns; ++column) {
      *word++ = static_cast<const uint32_t *>(stored.data)[stored.index(group, column)] +
                subtracted_from_word(rule, bits, column);
    }
  }
  read_streams(dense_matrix(restored.data(), DType::kInt32, stored.rows, stored.columns), bits,
               zeros);
  if (rule == QK_ZERO_RULE_WRAP) {
    for (uint8_t &zero : std::span(static_cast<uint8_t *>(zeros.data), zeros.extent_bytes())) {
      zero = static_cast<uint8_t>((zero + 1) & ((1 << bits) - 1));
    }
  }
}

ImportedMatrix import_gptq(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"qweight", "qzeros", "scales", "g_idx", "bias"});
  ImportedMatrix matrix = import_qweight_columns(request);
  require_zero_rule(request.zero_rule, request.bits);
  check_bias(tensors, matrix.n);
  matrix.scales = read_floats(request, tensors.get("scales"), Tensor::kAnySize, matrix.n,
                              concat("[groups, n] with n = ", matrix.n))
                      .transposed();
  read_zero_points(request, matrix);
  drop_middle_zero_points(matrix);

  const int64_t groups = matrix.scales.columns;
  if (const Tensor *g_idx = tensors.find("g_idx")) {
    matrix.group_of_column =
        listed_groups(read_integers(request, *g_idx, matrix.k, "[k]"), "g_idx", groups, "scales");
    if (request.group_size != 0) {
      require_group_count(request.group_size, matrix.k, groups, "scales");
    }
  } else {
    matrix.group_of_column = consecutive_groups(request.group_size, matrix.k, groups, "scales");
  }
  return matrix;
}

}  // namespace qk
