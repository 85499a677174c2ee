#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <sstream>

#include "tests/support/random.h"

namespace qk::test {
namespace {

constexpr int64_t kMultiplyBudget = int64_t{1} << 24;
constexpr int64_t kDecodeCost = 16;  // of one weight, in multiplications
constexpr int64_t kOutputsForNormBound = 256;

struct Bounds {
  double norm;     // of ||y - reference|| / ||reference||
  double element;  // of one error, relative to the sum of the magnitudes of its terms
};

// Those of the coarser type.
Bounds bounds_for(qk_dtype x_type, qk_dtype y_type) {
  if (x_type == QK_BFLOAT16 || y_type == QK_BFLOAT16) {
    return {5e-3, 1.6e-2};
  }
  return x_type == QK_FLOAT16 || y_type == QK_FLOAT16 ? Bounds{1e-3, 2e-3} : Bounds{1e-5, 1e-5};
}

// All of 0..size-1 if `wanted` allows; else one from each of that many stretches, and both ends.
std::vector<int64_t> sample(int64_t size, int64_t wanted) {
  Random random(size);
  const int64_t count = std::min(size, wanted);
  std::vector<int64_t> indices(count);
  for (int64_t i = 1; i < count; ++i) {
    indices[i] =
        i == count - 1 ? size - 1 : random.integer(i * size / count, (i + 1) * size / count - 1);
  }
  return indices;
}

template <typename Source>
std::vector<double> row_of(const Source &source, int64_t row, int64_t columns) {
  std::vector<double> values(columns);
  for (int64_t column = 0; column < columns; ++column) {
    values[column] = source.at(row, column);
  }
  return values;
}

std::vector<double> column_of(const PlainWeights &weights, int64_t column) {
  std::vector<double> values(weights.n());
  for (int64_t row = 0; row < weights.n(); ++row) {
    values[row] = weights.at(row, column);
  }
  return values;
}

struct Sum {
  double value = 0;
  double magnitude = 0;

  void add(double term) {
    value += term;
    magnitude += std::abs(term);
  }
};

Sum biased_sum(const std::vector<double> &x, const std::vector<double> &w, const HostMatrix &bias,
               int64_t output) {
  Sum sum;
  for (size_t c = 0; c < x.size(); ++c) {
    sum.add(x[c] * w[c]);
  }
  sum.add(bias ? bias.at(0, output) : 0);
  return sum;
}

void normalize(std::vector<double> &x, const Fused &fused) {
  const double squares = std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
  const double rms = std::sqrt(squares / static_cast<double>(x.size()) + fused.norm_eps);
  for (int64_t column = 0; column < std::ssize(x); ++column) {
    x[column] *= fused.norm_gain.at(0, column) / rms;
  }
}

// Its magnitude is such that `error` times it covers sums that are each off by `error` times
// theirs.
Sum activated(const Fused &fused, const Sum &v, const std::optional<Sum> &u, double error) {
  const auto at = [&](double v_off, double u_off) {
    return activated(fused, v.value + v_off * v.magnitude,
                     u ? std::optional(u->value + u_off * u->magnitude) : std::nullopt);
  };
  const double value = at(0, 0);
  double furthest = 0;
  for (const double v_off : {-error, 0.0, error}) {
    for (const double u_off : {-error, error}) {
      furthest = std::max(furthest, std::abs(at(v_off, u_off) - value));
    }
  }
  // gelu is held to its error beside v, as 1 + erf is.
  const double tail = std::abs(v.value) * (u ? std::abs(u->value) + 1 : 1) * 1e-7;
  return {value, std::abs(value) + (furthest + tail) / error};
}

}  // namespace

double activated(const Fused &fused, double v, std::optional<double> u) {
  const bool is_oai = fused.activation == QK_ACTIVATION_SWIGLU_OAI;
  const double limit = fused.limit != 0 ? fused.limit : (is_oai ? 7 : INFINITY);
  v = std::min(v, limit);
  const double up = u ? std::clamp(*u, -limit, limit) : 1;
  switch (fused.activation) {
    case QK_ACTIVATION_SILU:
      return v / (1 + std::exp(-v)) * up;
    case QK_ACTIVATION_GELU_TANH:
      return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) *
             up;
    case QK_ACTIVATION_GELU:
      return v / 2 * std::erfc(-v / std::numbers::sqrt2) * up;
    case QK_ACTIVATION_SWIGLU_OAI:
      return v / (1 + std::exp(-(fused.alpha != 0 ? fused.alpha : 1.702) * v)) * (up + 1);
    default:
      return std::pow(std::max(v, 0.0), 2) * up;
  }
}

std::string product_fault(const HostMatrix &y, const HostMatrix &x, const PlainWeights &weights,
                          const HostMatrix &bias, const HostMatrix &addend, bool transposed,
                          const Fused &fused) {
  std::ostringstream fault;
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.columns; ++j) {
      if (!std::isfinite(y.at(i, j))) {
        fault << "y[" << i << ", " << j << "] is " << y.at(i, j);
        return fault.str();
      }
    }
  }

  const int64_t k = transposed ? weights.n() : weights.k();
  const auto rows = sample(y.rows, std::max<int64_t>(32, kMultiplyBudget / (y.columns * k)));
  const auto columns = sample(
      y.columns, std::max<int64_t>(64, kMultiplyBudget / ((std::ssize(rows) + kDecodeCost) * k)));
  std::vector<std::vector<double>> x_rows;
  x_rows.reserve(rows.size());
  for (const int64_t i : rows) {
    x_rows.push_back(row_of(x, i, k));
    if (fused.norm_gain) {
      normalize(x_rows.back(), fused);
    }
  }

  // FP8 tensor cores keep only about 14 bits of a sum.
  Bounds bounds =
      bounds_for(fused.x_precision == QK_X_PRECISION_FP8 ? QK_BFLOAT16 : x.type, y.type);
  // A norm may round once more, and an activation multiplies up to three sums' errors together.
  bounds.norm *= (fused.norm_gain ? 1.25 : 1) * (fused.activation != 0 ? 3 : 1);
  const bool gated = !transposed && y.columns != weights.n();
  const double underflow = y.type == QK_FLOAT16 ? 0x1p-25 : 0;
  double squared_error = 0;
  double squared_reference = 0;
  for (const int64_t j : columns) {
    const std::vector<double> w_row = transposed ? column_of(weights, j) : row_of(weights, j, k);
    const auto up_row = gated ? row_of(weights, y.columns + j, k) : std::vector<double>();
    for (size_t taken = 0; taken < rows.size(); ++taken) {
      const int64_t i = rows[taken];
      Sum sum = biased_sum(x_rows[taken], w_row, bias, j);
      if (fused.activation != 0) {
        std::optional<Sum> up;
        if (gated) {
          up = biased_sum(x_rows[taken], up_row, bias, y.columns + j);
        }
        sum = activated(fused, sum, up, bounds.element);
      }
      sum.add(addend ? addend.at(i, j) : 0);

      const double error = std::abs(y.at(i, j) - sum.value);
      const double allowed = bounds.element * sum.magnitude + underflow;
      if (!(error <= allowed)) {
        fault << "y[" << i << ", " << j << "] is " << y.at(i, j) << ", but must be within "
              << allowed << " of " << sum.value;
        return fault.str();
      }
      squared_error += error * error;
      squared_reference += sum.value * sum.value;
    }
  }

  if (std::ssize(rows) * std::ssize(columns) >= kOutputsForNormBound &&
      std::sqrt(squared_error) > bounds.norm * std::sqrt(squared_reference)) {
    fault << "the norm of the error is " << std::sqrt(squared_error / squared_reference)
          << " of the reference's, but must be at most " << bounds.norm;
  }
  return fault.str();
}

std::string weights_fault(const HostMatrix &values, const PlainWeights &weights) {
  if (values.rows != weights.n() || values.columns != weights.k()) {
    return "the shape is " + std::to_string(values.rows) + " x " + std::to_string(values.columns);
  }
  const bool exact = weights.residual_scale == 0 && weights.scales.type != QK_FLOAT32 &&
                     !weights.offsets && (!weights.zeros || weights.zeros.type == QK_UINT8);
  for (int64_t i = 0; i < weights.n(); ++i) {
    for (int64_t j = 0; j < weights.k(); ++j) {
      const double expected = weights.at(i, j);
      const double range =
          weights.codebook != 0
              ? 1 / weights.residual_scale
              : std::ldexp(weights.scales.at(i, weights.group_of(j)), weights.bits);
      const double allowed = exact ? 0 : 0x1p-22 * (std::abs(expected) + std::abs(range));
      if (!(std::abs(values.at(i, j) - expected) <= allowed)) {
        std::ostringstream fault;
        fault << "W[" << i << ", " << j << "] is " << values.at(i, j) << ", not " << expected;
        return fault.str();
      }
    }
  }
  return "";
}

}  // namespace qk::test
