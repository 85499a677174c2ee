#include "lib/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "lib/core/formats/e8p.h"
#include "lib/cpu/row_loop.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {
namespace {

struct SpanParameters {
  float scale;
  int zero;
  float offset;
};

// With the defaults for absent planes.
SpanParameters parameters_of(const Strips &strips, int64_t row, int64_t span) {
  const WeightFormat &format = strips.format;
  const int64_t index = strips.parameter_index(row, span);
  return {load_float(strips.scales, format.scale_type, index),
          format.has_zeros ? strips.zeros[index] : middle_code(strips.bits),
          format.has_offsets() ? load_float(strips.offsets, format.offset_type, index) : 0.0F};
}

int columns_per_code(Codec codec) { return is_codebook(codec) ? e8p::kColumns : 1; }

// Calls visit(row, its first column in the matrix, code, parameters) for every code.
template <typename Visit>
void for_each_code(ThreadPool &pool, const PackedWeights &weights, const Visit &visit) {
  const WeightFormat &format = weights.format;
  const int step = columns_per_code(format.codec);
  for_each_row(pool, format.n, format.stored_k, [&, strips = Strips(weights)](int64_t row) {
    for (int64_t step = 0; step < format.stored_k; step += kStepColumns) {
      const SpanParameters parameters = parameters_of(strips, row, strips.span_of(step));
      const StepCodes codes = read_codes(strips, row, step);
      const int64_t end = std::min(step + kStepColumns, format.stored_k);
      for (int64_t stored = step; stored < end; stored += step) {
        const int64_t column = weights.column_map != nullptr ? weights.column_map[stored] : stored;
        if (column != kPadding) {
          visit(row, column, codes[stored - step], parameters);
        }
      }
    }
  });
}

// Returns the first stored column whose code is too wide, if any.
std::optional<int64_t> pack_row(const CodeSource &source, int64_t row, const Strips &strips) {
  const WeightFormat &format = strips.format;
  const int step = columns_per_code(format.codec);
  const uint32_t top_code = is_codebook(format.codec) ? UINT32_MAX : (1U << strips.bits) - 1;
  for (int64_t step = 0; step < format.stored_k; step += kStepColumns) {
    StepCodes codes{};
    const int64_t end = std::min(step + kStepColumns, format.stored_k);
    for (int64_t column = step; column < end; column += step) {
      codes[column - step] = source.code(row, column);
      if (codes[column - step] > top_code) {
        return column;
      }
    }
    write_codes(strips, source.first_row + row, step, codes);
  }
  return std::nullopt;
}

}  // namespace

void pack_parameters(ThreadPool &pool, const Parameters &parameters, const Strips &strips) {
  const WeightFormat &format = strips.format;
  std::memset(strips.words, 0, Strips::payload_bytes(format));
  for_each_row(pool, format.n, strips.spans, [&](int64_t row) {
    for (int64_t span = 0; span < strips.spans; ++span) {
      const int64_t from = row * strips.spans + span;
      const int64_t to = strips.parameter_index(row, span);
      store_float(strips.scales, format.scale_type, to, parameters.scales[from]);
      if (format.has_zeros) {
        strips.zeros[to] = parameters.zeros[from];
      }
      if (format.has_offsets()) {
        store_float(strips.offsets, format.offset_type, to, parameters.offsets[from]);
      }
    }
  });
}

std::optional<Position> pack_codes(ThreadPool &pool, const CodeSource &source,
                                   const Strips &strips) {
  return try_each_row(pool, source.rows, strips.format.stored_k,
                      [&](int64_t row) { return pack_row(source, row, strips); });
}

Parameters unpack_parameters(ThreadPool &pool, const PackedWeights &weights) {
  const Strips strips(weights);
  const WeightFormat &format = weights.format;
  const int64_t count = format.n * strips.spans;
  Parameters parameters;
  parameters.scales.resize(count);
  parameters.zeros.resize(format.has_zeros ? count : 0);
  parameters.offsets.resize(format.has_offsets() ? count : 0);
  for_each_row(pool, format.n, strips.spans, [&](int64_t row) {
    for (int64_t span = 0; span < strips.spans; ++span) {
      const auto [scale, zero, offset] = parameters_of(strips, row, span);
      const int64_t to = row * strips.spans + span;
      parameters.scales[to] = scale;
      if (format.has_zeros) {
        parameters.zeros[to] = static_cast<uint8_t>(zero);
      }
      if (format.has_offsets()) {
        parameters.offsets[to] = offset;
      }
    }
  });
  return parameters;
}

void unpack_codes(ThreadPool &pool, const PackedWeights &weights, uint8_t *codes) {
  const int64_t k = weights.format.k;
  if (is_codebook(weights.format.codec)) {
    for_each_code(pool, weights, [=](int64_t row, int64_t column, e8p::Entry entry, auto) {
      std::memcpy(codes + (row * k + column) / e8p::kColumns * sizeof entry, &entry, sizeof entry);
    });
    return;
  }
  for_each_code(pool, weights, [=](int64_t row, int64_t column, uint32_t code, auto) {
    codes[row * k + column] = static_cast<uint8_t>(code);
  });
}

void dequantize(ThreadPool &pool, const PackedWeights &weights, const Matrix &out) {
  const WeightFormat format = weights.format;
  if (is_codebook(format.codec)) {
    for_each_code(pool, weights, [=](int64_t row, int64_t column, e8p::Entry entry, auto span) {
      for (int i = 0; i < e8p::kColumns; ++i) {
        out.store(row, column + i, span.scale * e8p::weight(e8p::kTables, format, entry, i));
      }
    });
    return;
  }
  for_each_code(pool, weights, [=](int64_t row, int64_t column, uint32_t code, auto span) {
    out.store(row, column,
              decode_weight(static_cast<int>(code), span.zero, span.scale, span.offset));
  });
}

}  // namespace qk::cpu
