#include "tests/support/plain_weights.h"

#include <algorithm>
#include <cstring>
#include <ostream>

#include "lib/core/float8.h"
#include "lib/core/weight_format.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

// Eight at a time: some tests take tens of millions.
HostMatrix random_codes(const WeightsSpec &spec, Random &random) {
  HostMatrix codes = blank_matrix(QK_UINT8, spec.n, spec.k);
  const uint64_t mask = 0x0101010101010101U * ((1U << spec.bits) - 1);
  for (size_t done = 0; done < codes.bytes.size(); done += sizeof mask) {
    const uint64_t eight = random.bits() & mask;
    std::memcpy(&codes.bytes[done], &eight, std::min(sizeof eight, codes.bytes.size() - done));
  }
  return codes;
}

PlainWeights random_codebook_weights(const WeightsSpec &spec, Random &random) {
  PlainWeights plain;
  plain.bits = codebook_bits(spec.codebook);
  plain.group_size = QK_PER_CHANNEL;
  plain.codebook = spec.codebook;
  plain.gated = spec.gated;
  plain.residual_scale = usual_residual_scale(spec.codebook);
  plain.codes = blank_matrix(QK_INT32, spec.n, spec.k / kCodeColumns);
  plain.codes.fill([&](int64_t, int64_t) {
    return static_cast<int32_t>(random.bits() >> (64 - plain.bits * kCodeColumns));
  });
  return plain;
}

HostMatrix shuffled_groups(int64_t k, int64_t group_size) {
  Random random(k);
  HostMatrix g_idx = blank_matrix(QK_INT32, 1, k);
  for (int64_t column = 0; column < k; ++column) {
    const int64_t other = random.integer(0, column);
    const int64_t group = column / group_size;
    g_idx.set(0, column, g_idx.at(0, other));
    g_idx.set(0, other, static_cast<double>(group));
  }
  return g_idx;
}

// Leaves out group 1 and the last one, and prefers those with low numbers.
HostMatrix unequal_groups(int64_t k, int64_t groups) {
  Random random(k);
  HostMatrix g_idx = blank_matrix(QK_INT32, 1, k);
  g_idx.fill([&](int64_t, int64_t) {
    const int64_t group = random.integer(0, random.integer(0, groups - 3));
    return static_cast<double>(group == 0 ? 0 : group + 1);
  });
  return g_idx;
}

}  // namespace

std::ostream &operator<<(std::ostream &out, const WeightsSpec &spec) {
  constexpr const char *kZeros[] = {"none", "integer", "float"};
  constexpr const char *kGroupIndex[] = {"none", "shuffled", "unequal"};
  out << "weights: n=" << spec.n << " k=" << spec.k << (spec.gated ? " gated" : "")
      << (spec.in_blocks ? " in blocks" : "");
  if (spec.codebook != 0) {
    return out << " codebook=" << spec.codebook << " seed=" << spec.seed;
  }
  return out << " bits=" << spec.bits << " code_type=" << spec.code_type
             << " group_size=" << spec.group_size << " scales=" << type_name(spec.scale_type)
             << " zeros=" << kZeros[static_cast<int>(spec.zeros)]
             << " offsets=" << type_name(spec.offset_type)
             << " g_idx=" << kGroupIndex[static_cast<int>(spec.g_idx)]
             << " magnitude=" << spec.magnitude << " seed=" << spec.seed;
}

int64_t PlainWeights::group_of(int64_t column) const {
  if (g_idx) {
    return static_cast<int64_t>(g_idx.at(0, column));
  }
  return group_size > 0 ? column / group_size : 0;
}

double PlainWeights::at(int64_t row, int64_t column) const {
  if (codebook != 0) {
    const auto entry = static_cast<int32_t>(codes.at(row, column / kCodeColumns));
    return codebook_value(codebook, residual_scale, entry, static_cast<int>(column % kCodeColumns));
  }
  const int64_t group = group_of(column);
  if (code_type == QK_CODES_E4M3) {
    return scales.at(row, group) * e4m3_to_float(static_cast<uint8_t>(codes.at(row, column)));
  }
  const double zero = zeros ? zeros.at(row, group) : 1 << (bits - 1);
  const double offset = offsets ? offsets.at(row, group) : 0;
  return scales.at(row, group) * (codes.at(row, column) - zero) + offset;
}

std::vector<qk_tensor> PlainWeights::tensors() const {
  std::vector<qk_tensor> list{codes.tensor("codes")};
  if (scales) {
    list.push_back(scales.tensor("scales"));
  }
  if (zeros) {
    list.push_back(zeros.tensor("zeros"));
  }
  if (offsets) {
    list.push_back(offsets.tensor("offsets"));
  }
  if (g_idx) {
    qk_tensor &vector = list.emplace_back(g_idx.tensor("g_idx"));
    vector.rank = 1;
    vector.shape[0] = g_idx.columns;
    vector.shape[1] = 0;
  }
  return list;
}

PlainWeights random_weights(const WeightsSpec &spec) {
  Random random(spec.seed);
  if (spec.codebook != 0) {
    return random_codebook_weights(spec, random);
  }
  PlainWeights plain;
  plain.bits = spec.bits;
  plain.gated = spec.gated;
  plain.group_size = spec.g_idx == GroupIndex::kNone ? spec.group_size : 0;
  plain.codes = random_codes(spec, random);
  plain.code_type = spec.code_type;
  if (spec.code_type == QK_CODES_E4M3) {
    std::ranges::replace_if(plain.codes.bytes, [](int code) { return code % 128 == 127; }, 0);
  }

  const int64_t group_size = spec.group_size == QK_PER_CHANNEL ? spec.k : spec.group_size;
  int64_t groups = (spec.k + group_size - 1) / group_size;
  if (spec.g_idx == GroupIndex::kShuffled) {
    plain.g_idx = shuffled_groups(spec.k, group_size);
  } else if (spec.g_idx == GroupIndex::kUnequal) {
    groups += 3;
    plain.g_idx = unequal_groups(spec.k, groups);
  }

  const auto parameters = [&](qk_dtype type, const std::function<double()> &next) {
    HostMatrix matrix = blank_matrix(type, spec.n, groups);
    matrix.fill([&](int64_t, int64_t) { return next(); });
    return matrix;
  };
  const int top_code = (1 << spec.bits) - 1;
  plain.scales = parameters(spec.scale_type, [&] {
    const double step = random.uniform(1, 3) * spec.magnitude / top_code;
    return random.one_in(8) ? -step : step;
  });
  if (spec.in_blocks) {
    const int parts = spec.gated ? 2 : 1;
    plain.scales.fill([&](int64_t row, int64_t group) {
      return plain.scales.at(row - row % (spec.n / parts) % (kBlockScaleRows / parts), group);
    });
  }
  if (spec.zeros == Zeros::kInteger) {
    plain.zeros =
        parameters(QK_UINT8, [&] { return static_cast<double>(random.integer(0, top_code)); });
  } else if (spec.zeros == Zeros::kFloat) {
    plain.zeros = parameters(QK_FLOAT32, [&] { return random.uniform(0, top_code); });
  }
  if (spec.offset_type != 0) {
    plain.offsets = parameters(spec.offset_type, [&] { return random.bell() * spec.magnitude; });
  }
  return plain;
}

std::vector<WeightsSpec> varied_weights() {
  return {
      {},
      {.n = 1, .k = 1, .group_size = QK_PER_CHANNEL},
      {.n = 33, .k = 100, .bits = 8, .group_size = QK_PER_CHANNEL, .zeros = Zeros::kInteger},
      {.n = 17, .k = 203, .group_size = 16, .scale_type = QK_BFLOAT16, .zeros = Zeros::kInteger},
      {.n = 70, .k = 300, .bits = 8, .group_size = 96, .offset_type = QK_FLOAT16},
      {.n = 20, .k = 330, .group_size = 100, .scale_type = QK_FLOAT32, .offset_type = QK_FLOAT32},
      {.n = 9, .k = 600, .bits = 8, .group_size = 256, .zeros = Zeros::kFloat},
      {.n = 40, .k = 384, .zeros = Zeros::kInteger, .g_idx = GroupIndex::kShuffled},
      {.n = 31,
       .k = 211,
       .bits = 8,
       .group_size = 32,
       .offset_type = QK_BFLOAT16,
       .g_idx = GroupIndex::kUnequal},
      {.n = 25, .k = 272, .bits = 2},
      {.n = 35, .k = 150, .bits = 2, .group_size = 32, .zeros = Zeros::kFloat},
      {.n = 27, .k = 333, .bits = 3, .group_size = 64, .zeros = Zeros::kInteger},
      {.n = 50, .k = 290, .bits = 3, .offset_type = QK_FLOAT16, .g_idx = GroupIndex::kShuffled}};
}

PlainWeights weights_from_steps(int64_t n, int64_t k, int bits, double scale,
                                const std::function<double(int64_t, int64_t)> &steps_at) {
  PlainWeights plain = random_weights({.n = n, .k = k, .bits = bits});
  plain.scales.fill([&](int64_t, int64_t) { return scale; });
  plain.codes.fill(
      [&](int64_t row, int64_t column) { return (1 << (bits - 1)) + steps_at(row, column); });
  return plain;
}

PlainWeights rows_of(const PlainWeights &plain, Range rows) {
  PlainWeights part = plain;
  for (HostMatrix *matrix : {&part.codes, &part.scales, &part.zeros, &part.offsets}) {
    if (*matrix) {
      *matrix = cropped(*matrix, rows, {0, matrix->columns});
    }
  }
  return part;
}

PlainWeights columns_of(const PlainWeights &plain, Range columns) {
  PlainWeights part = plain;
  part.group_size = 0;
  part.codes = cropped(plain.codes, {0, plain.n()}, columns);
  part.g_idx = blank_matrix(QK_INT32, 1, columns.count);
  part.g_idx.fill([&](int64_t, int64_t column) {
    return static_cast<double>(plain.group_of(columns.first + column));
  });
  return part;
}

PackCall::PackCall(const PlainWeights &plain) : tensors(plain.tensors()) {
  part.tensors = tensors.data();
  part.tensor_count = static_cast<int32_t>(tensors.size());
  args.layout = plain.codebook != 0 ? QK_LAYOUT_QUIP : QK_LAYOUT_PLAIN;
  args.codebook = plain.codebook;
  args.code_type = plain.code_type;
  args.residual_scale = plain.residual_scale;
  args.parts = &part;
  args.part_count = 1;
  args.bits = plain.bits;
  args.group_size = plain.group_size;
  args.flags = plain.gated ? QK_WEIGHTS_GATED : 0;
}

OwnedWeights PackCall::run(qk_context *context, qk_stream stream) const {
  qk_weights *weights = nullptr;
  ok(qk_pack_weights(context, &args, stream, &weights));
  return OwnedWeights(weights);
}

OwnedWeights pack_into(qk_context *context, const PlainWeights &plain, const DeviceBuffer &block,
                       uint64_t block_flags) {
  PackCall call(plain);
  call.args.block = block.data();
  call.args.block_size = block.size();
  call.args.block_flags = block_flags;
  return call.run(context);
}

PlainWeights blank_weights(const qk_weights_format &format) {
  if (format.codebook != 0) {
    const HostMatrix codes = blank_matrix(QK_INT32, format.n, format.k / kCodeColumns);
    return {format.bits,     format.group_size,    codes, {}, {}, {}, {},
            format.codebook, format.residual_scale};
  }
  const auto parameters = [&](qk_dtype type) {
    return type == 0 ? HostMatrix{} : blank_matrix(type, format.n, format.groups);
  };
  return {format.bits,
          format.group_size,
          blank_matrix(QK_UINT8, format.n, format.k),
          parameters(format.scale_type),
          parameters(format.zero_type),
          parameters(format.offset_type),
          format.group_size == 0 ? blank_matrix(QK_INT32, 1, format.k) : HostMatrix{}};
}

PlainWeights unpack(const qk_weights *weights) {
  PlainWeights plain = blank_weights(format_of(weights));
  plain.gated = format_of(weights).flags == QK_WEIGHTS_GATED;
  const std::vector<qk_tensor> tensors = plain.tensors();
  ok(qk_unpack_weights(weights, tensors.data(), static_cast<int32_t>(tensors.size()), nullptr));
  return plain;
}

HostMatrix dequantize(qk_context *context, const qk_weights *weights, qk_dtype type) {
  const qk_weights_format format = format_of(weights);
  const DeviceMatrix out(context, blank_matrix(type, format.n, format.k));
  const qk_tensor tensor = out.tensor();
  ok(qk_dequantize(weights, &tensor, nullptr));
  return out.download();
}

}  // namespace qk::test
