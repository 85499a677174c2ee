#include "lib/cpu/unpacking.h"

#include <algorithm>
#include <cstring>

#include "lib/cpu/element.h"
#include "lib/cpu/row_loop.h"

namespace qk::cpu {
namespace {

// Calls visit(column of W, what read() gives for it) for the first of every `stride` columns.
template <typename Read, typename Visit>
void for_each_column(const PackedWeights &weights, const Strips &strips, int64_t row, Read read,
                     int stride, const Visit &visit) {
  const int64_t stored_k = weights.format.stored_k;
  for (int64_t step = 0; step < stored_k; step += kStepColumns) {
    const auto values = read(strips, weights.format.stored_row(row), step);
    const int64_t end = std::min(step + kStepColumns, stored_k);
    for (int64_t stored = step; stored < end; stored += stride) {
      const int64_t column = weights.column_map != nullptr ? weights.column_map[stored] : stored;
      if (column != kPadding) {
        visit(column, values[stored - step]);
      }
    }
  }
}

}  // namespace

Parameters unpack_parameters(ThreadPool &pool, const PackedWeights &weights) {
  const Strips strips(weights);
  Parameters parameters;
  for (const Plane plane : kPlanes) {
    parameters[plane].resize(weights.format.n * strips.entries[plane]);
  }
  for_each_row(pool, weights.format.n, strips.steps, [&](int64_t row) {
    for (const Plane plane : kPlanes) {
      const int columns = weights.format.scales.columns_of(plane);
      for (int64_t entry = 0; entry < strips.entries[plane]; ++entry) {
        parameters[plane][row * strips.entries[plane] + entry] =
            strips.entry(plane, weights.format.stored_row(row), entry * columns);
      }
    }
  });
  return parameters;
}

void unpack_codes(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                  uint8_t *codes) {
  const int64_t k = weights.format.k;
  const int stride = weights.format.traits().code_columns;
  for_each_row(pool, weights.format.n, k, [&, strips = Strips(weights)](int64_t row) {
    for_each_column(
        weights, strips, row, kernels.read_codes, stride, [=](int64_t column, uint32_t code) {
          if (stride == 1) {
            codes[row * k + column] = static_cast<uint8_t>(code);
          } else {
            std::memcpy(codes + (row * k + column) / stride * sizeof code, &code, sizeof code);
          }
        });
  });
}

void dequantize(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                const Matrix &out) {
  for_each_row(pool, out.rows, out.columns, [&, strips = Strips(weights)](int64_t row) {
    for_each_column(weights, strips, row, kernels.read_weights, 1,
                    [=](int64_t column, float weight) { out.store(row, column, weight); });
  });
}

void gather_rows(ThreadPool &pool, const FormatKernels &kernels, const PackedWeights &weights,
                 const GatherCall &call) {
  const Matrix &y = call.y;
  const auto gather = [&, strips = Strips(weights)](int64_t i) -> std::optional<int64_t> {
    const int64_t row = call.indices[i];
    if (row < 0 || row >= weights.format.n) {
      std::memset(element(y, i, 0), 0, y.columns * size_of(y.type));
      return 0;
    }
    for_each_column(weights, strips, row, kernels.read_weights, 1,
                    [=](int64_t column, float weight) { y.store(i, column, weight); });
    return std::nullopt;
  };
  if (const auto bad = try_each_row(pool, y.rows, y.columns, gather)) {
    deliver({0, QK_FAULT_INDEX, bad->row, call.indices[bad->row], kNoFeature}, call.fault);
  }
}

}  // namespace qk::cpu
