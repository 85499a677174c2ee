#include "lib/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "lib/cpu/row_loop.h"

namespace qk::cpu {
namespace {

// Calls visit(column of W, what read() gives for it) for the first of every `stride` columns.
template <typename Read, typename Visit>
void for_each_column(const PackedWeights &weights, const Strips &strips, int64_t row, Read read,
                     int stride, const Visit &visit) {
  const int64_t stored_k = weights.format.stored_k;
  for (int64_t step = 0; step < stored_k; step += kStepColumns) {
    const auto values = read(strips, row, step);
    const int64_t end = std::min(step + kStepColumns, stored_k);
    for (int64_t stored = step; stored < end; stored += stride) {
      const int64_t column = weights.column_map != nullptr ? weights.column_map[stored] : stored;
      if (column != kPadding) {
        visit(column, values[stored - step]);
      }
    }
  }
}

// Calls visit(plane, index in Parameters, index in the payload) for every entry.
template <typename Visit>
void for_each_entry(ThreadPool &pool, const Strips &strips, const Visit &visit) {
  for_each_row(pool, strips.format.n, strips.format.spans(), [&](int64_t row) {
    for (const Plane plane : kPlanes) {
      const int64_t first = strips.index(plane, row, 0);
      for (int64_t entry = 0; entry < strips.entries[plane]; ++entry) {
        visit(plane, row * strips.entries[plane] + entry, first + entry * kStripRows);
      }
    }
  });
}

// Returns the first stored column whose code is too wide, if any.
std::optional<int64_t> pack_row(const FormatKernels &kernels, const CodeSource &source, int64_t row,
                                const Strips &strips) {
  const WeightFormat &format = strips.format;
  const FormatTraits &traits = format.traits();
  for (int64_t step = 0; step < format.stored_k; step += kStepColumns) {
    StepCodes codes{};
    const int64_t end = std::min(step + kStepColumns, format.stored_k);
    for (int64_t column = step; column < end; column += traits.code_columns) {
      codes[column - step] = source.code(row, column);
      if (uint64_t{codes[column - step]} >> traits.code_bits() != 0) {
        return column;
      }
    }
    kernels.write_codes(strips, source.first_row + row, step, codes);
  }
  return std::nullopt;
}

}  // namespace

void pack_parameters(ThreadPool &pool, const Parameters &parameters, const Strips &strips) {
  std::memset(strips.words, 0, Strips::payload_bytes(strips.format));
  for_each_entry(pool, strips, [&](Plane plane, int64_t from, int64_t to) {
    store_entry(strips.planes[plane], strips.format.scales.type_of(plane), to,
                parameters[plane][from]);
  });
}

std::optional<Position> pack_codes(ThreadPool &pool, const FormatKernels &kernels,
                                   const CodeSource &source, const Strips &strips) {
  return try_each_row(pool, source.rows, strips.format.stored_k,
                      [&](int64_t row) { return pack_row(kernels, source, row, strips); });
}

Parameters unpack_parameters(ThreadPool &pool, const PackedWeights &weights) {
  const Strips strips(weights);
  Parameters parameters;
  for (const Plane plane : kPlanes) {
    parameters[plane].resize(weights.format.n * strips.entries[plane]);
  }
  for_each_entry(pool, strips, [&](Plane plane, int64_t to, int64_t from) {
    parameters[plane][to] =
        load_entry(strips.planes[plane], strips.format.scales.type_of(plane), from);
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
      std::memset(y.slice(i, 1).data, 0, y.columns * size_of(y.type));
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
