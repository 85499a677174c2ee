// The library's codewords and matrices H serve here; the Python tests derive their own.

#include "tests/support/quip_layer.h"

#include <cmath>
#include <cstring>
#include <set>

#include "lib/core/formats/codebook.h"
#include "lib/core/formats/e8p.h"
#include "lib/core/hadamard.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

qk_tensor vector_tensor(const HostMatrix &row, const char *name) {
  return {sizeof(qk_tensor), row.type, name, row.tensor().data, 1, {row.columns}, {}};
}

void multiply(std::vector<double> &values, const HostMatrix &factors) {
  for (int64_t i = 0; i < factors.columns; ++i) {
    values[i] *= factors.at(0, i);
  }
}

}  // namespace

std::vector<double> hadamard_of(std::vector<double> vector, bool transposed) {
  const int64_t length = std::ssize(vector);
  const int order = hadamard::order_of(length);
  const int64_t piece = length / order;
  for (int64_t bit = 1; bit < piece; bit *= 2) {
    for (int64_t i = 0; i < length; ++i) {
      if ((i & bit) == 0) {
        std::tie(vector[i], vector[i + bit]) =
            std::pair(vector[i] + vector[i + bit], vector[i] - vector[i + bit]);
      }
    }
  }
  const hadamard::Signs &signs = hadamard::all_signs()[hadamard::signs_index(order, false)];
  std::vector<double> mixed(length);
  for (int u = 0; u < order; ++u) {
    for (int v = 0; v < order; ++v) {
      const double entry = (transposed ? signs.at(v, u) : signs.at(u, v)) / std::sqrt(length);
      for (int64_t i = 0; i < piece; ++i) {
        mixed[u * piece + i] += entry * vector[v * piece + i];
      }
    }
  }
  return mixed;
}

std::vector<double> row_of(const HostMatrix &matrix, int64_t row) {
  std::vector<double> values(matrix.columns);
  for (int64_t column = 0; column < matrix.columns; ++column) {
    values[column] = matrix.at(row, column);
  }
  return values;
}

double sampled_error(const HostMatrix &y,
                     const std::function<std::vector<double>(int64_t row)> &expected) {
  double error = 0;
  double size = 0;
  for (const int64_t row : std::set<int64_t>{0, y.rows / 2, y.rows - 1}) {
    const std::vector<double> values = expected(row);
    for (int64_t column = 0; column < y.columns; ++column) {
      error += std::pow(y.at(row, column) - values[column], 2);
      size += std::pow(values[column], 2);
    }
  }
  for (int64_t row = 0; row < y.rows; ++row) {
    error += 0 * y.at(row, row % y.columns);
  }
  return std::sqrt(error / size);
}

QuipLayer::QuipLayer(int64_t n, int64_t k, qk_codebook codebook)
    : codebook_(codebook),
      codes_(blank_matrix(QK_INT32, n, k / e8p::kColumns)),
      su_(random_matrix(QK_FLOAT16, 1, k, 11)),
      sv_(random_matrix(QK_FLOAT16, 1, n, 12)),
      fuse_scales_(blank_matrix(QK_FLOAT32, 1, n)) {
  Random random(n + k);
  const int code_bytes = traits_of(codebook_format(codebook, 0)).bits;
  for (int64_t byte = 0; byte < std::ssize(codes_.bytes); ++byte) {
    codes_.bytes[byte] = byte % 4 < code_bytes ? random.bits() : 0;
  }
  fuse_scales_.fill([&](int64_t, int64_t row) { return row < n / 3 ? 0.5 : 0.03; });
}

OwnedWeights QuipLayer::pack(qk_context *context) const {
  const qk_tensor tensors[] = {codes_.tensor("codes"), vector_tensor(su_, "SU"),
                               vector_tensor(sv_, "SV"),
                               vector_tensor(fuse_scales_, "fuse_scales")};
  auto part = sized<qk_part>();
  part.tensors = tensors;
  part.tensor_count = std::size(tensors);
  auto args = sized<qk_pack_args>();
  args.layout = QK_LAYOUT_QUIP;
  args.parts = &part;
  args.part_count = 1;
  args.codebook = codebook_;
  qk_weights *weights = nullptr;
  ok(qk_pack_weights(context, &args, nullptr, &weights));
  return OwnedWeights(weights);
}

std::vector<double> QuipLayer::times(std::vector<double> x, bool transposed) const {
  const e8p::Residual residual = residual_of(codebook_format(codebook_, 0), 0);
  const auto scale_side = [&](std::vector<double> &values, bool outputs) {
    multiply(values, outputs ? sv_ : su_);
    if (outputs) {
      multiply(values, fuse_scales_);
    }
  };
  scale_side(x, transposed);
  x = hadamard_of(x, true);
  std::vector<double> y(transposed ? su_.columns : sv_.columns);
  for (int64_t row = 0; row < sv_.columns; ++row) {
    for (int64_t column = 0; column < su_.columns; ++column) {
      e8p::Entry entry = 0;
      std::memcpy(&entry, &codes_.bytes[4 * (row * codes_.columns + column / e8p::kColumns)], 4);
      y[transposed ? column : row] +=
          e8p::weight(e8p::kTables, residual, entry, static_cast<int>(column % e8p::kColumns)) *
          x[transposed ? row : column];
    }
  }
  y = hadamard_of(y, false);
  scale_side(y, !transposed);
  return y;
}

bool QuipLayer::explains(const Product &product) const {
  const bool transposed = (product.args.flags & QK_GEMM_TRANSPOSED) != 0;
  const HostMatrix &x = product.x.initial();
  const HostMatrix &bias = product.bias.initial();
  const HostMatrix &addend =
      (product.args.addend == product.args.y ? product.y : product.addend).initial();
  const HostMatrix y = product.y.download();
  product.workspace.check_guards();
  const double error = sampled_error(y, [&](int64_t row) {
    std::vector<double> values = times(row_of(x, row), transposed);
    for (int64_t i = 0; i < y.columns; ++i) {
      values[i] += bias ? bias.at(0, i) * (transposed ? 1 : fuse_scales_.at(0, i)) : 0;
      values[i] += addend ? addend.at(row, i) : 0;
    }
    return values;
  });
  const auto either_is = [&](qk_dtype type) { return x.type == type || y.type == type; };
  return error <= (y.type == QK_BFLOAT16
                       ? 5e-3
                       : (either_is(QK_FLOAT16) || either_is(QK_BFLOAT16) ? 1e-3 : 1e-5));
}

}  // namespace qk::test
