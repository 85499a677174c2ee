#include "tests/import/writers.h"

#include <algorithm>
#include <cmath>

#include "tests/support/random.h"

namespace qk::test {
namespace {

int64_t pieces(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Word `word` of a stream of `count` fields, built a bit at a time.
uint32_t stream_word(int64_t word, int bits, int64_t count,
                     const std::function<double(int64_t)> &field_at) {
  uint32_t result = 0;
  for (int bit = 0; bit < 32 && (32 * word + bit) / bits < count; ++bit) {
    const int64_t place = 32 * word + bit;
    result |= (static_cast<uint32_t>(field_at(place / bits)) >> place % bits & 1) << bit;
  }
  return result;
}

double zero_at(const PlainWeights &plain, int64_t row, int64_t group) {
  return plain.zeros ? plain.zeros.at(row, group) : 1 << (plain.bits - 1);
}

Array array_of(const HostMatrix &matrix) {
  return {matrix.type, {matrix.rows, matrix.columns}, [&](const Index &i) {
            return matrix.at(i[0], i[1]);
          }};
}

Array group_index(const PlainWeights &plain) {
  return {QK_INT32, {plain.k()}, [&](const Index &i) { return plain.group_of(i[0]); }};
}

// With a bias, as a layer's tensors come.
Checkpoint start(qk_layout layout, const PlainWeights &plain) {
  Checkpoint checkpoint;
  checkpoint.layout = layout;
  checkpoint.plain = plain;
  checkpoint.tensors["bias"] = {QK_FLOAT16, {plain.n()}, [](const Index &) { return 1; }};
  return checkpoint;
}

Array streams_down_columns(const PlainWeights &plain) {
  return {QK_INT32, {plain.k() * plain.bits / 32, plain.n()}, [&](const Index &i) {
            return stream_word(i[0], plain.bits, plain.k(),
                               [&](int64_t column) { return plain.codes.at(i[1], column); });
          }};
}

uint32_t gptq_zeros_word(const PlainWeights &plain, qk_zero_rule rule, int64_t group,
                         int64_t word) {
  const int codes = 1 << plain.bits;
  const uint32_t fields = stream_word(word, plain.bits, plain.n(), [&](int64_t row) {
    const double zero = zero_at(plain, row, group);
    return rule == QK_ZERO_RULE_WRAP ? std::fmod(zero + codes - 1, codes) : zero;
  });
  if (rule == QK_ZERO_RULE_CARRY) {
    return fields - stream_word(0, plain.bits, 32, [](int64_t) { return 1; });
  }
  // Every third bit, from bit 2, 1 or 0 of the word.
  return rule == QK_ZERO_RULE_CARRY3 ? fields - (0x49249249U << (2 - word % 3)) : fields;
}

// Eight rows of `rows_at`, from row 8 * word.
uint32_t awq_word(int64_t word, const std::function<double(int64_t)> &row_at) {
  constexpr int kRowOfNibble[] = {0, 2, 4, 6, 1, 3, 5, 7};
  return stream_word(0, 4, 8,
                     [&](int64_t nibble) { return row_at(8 * word + kRowOfNibble[nibble]); });
}

// `row_of_place` may give a row beyond the last, which is padding.
void add_allspark_parameters(Checkpoint &checkpoint, int64_t places,
                             int64_t (*row_of_place)(int64_t)) {
  const PlainWeights &plain = checkpoint.plain;
  const auto by_place = [&](const HostMatrix &values, double origin) {
    return Array(plain.scales.type, {1, places}, [&](const Index &i) {
      const int64_t row = row_of_place(i[1]);
      return row < plain.n() ? values.at(row, 0) - origin : 0;
    });
  };
  checkpoint.tensors["scales"] = by_place(plain.scales, 0);
  if (plain.zeros) {
    checkpoint.tensors["zeros"] = by_place(plain.zeros, 128);
  }
}

Checkpoint random_gptq(WeightsSpec spec, int variant, Random &shape, Random &rows) {
  const qk_zero_rule carry = spec.bits == 3 ? QK_ZERO_RULE_CARRY3 : QK_ZERO_RULE_CARRY;
  const qk_zero_rule rules[] = {QK_ZERO_RULE_NONE, QK_ZERO_RULE_WRAP, carry};
  const int64_t whole_words = spec.bits == 3 ? 32 : 32 / spec.bits;
  spec.n = whole_words * rows.integer(1, 64 / whole_words);
  spec.k = whole_words * shape.integer(1, 384 / whole_words);
  spec.group_size = shape.pick<int64_t>({QK_PER_CHANNEL, 16, 32, 100, 128, 1024});
  spec.g_idx = variant % 3 == 0 ? GroupIndex::kShuffled : GroupIndex::kNone;
  Checkpoint checkpoint = write_gptq(random_weights(spec), rules[variant / 4]);
  if (variant % 3 == 1) {
    checkpoint.tensors.erase("g_idx");
  }
  return checkpoint;
}

PlainWeights random_allspark_weights(WeightsSpec spec, int variant) {
  spec.bits = 8;
  spec.group_size = QK_PER_CHANNEL;
  spec.zeros = variant % 3 == 0 ? Zeros::kNone : variant % 3 == 1 ? Zeros::kInteger : Zeros::kFloat;
  PlainWeights plain = random_weights(spec);
  if (spec.zeros == Zeros::kFloat) {
    plain.zeros.fill([&](int64_t row, int64_t) {
      return 128 + constant_matrix(spec.scale_type, 1, 1, plain.zeros.at(row, 0) - 128).at(0, 0);
    });
  }
  return plain;
}

}  // namespace

Checkpoint write_vecquant(const PlainWeights &plain) {
  Checkpoint checkpoint = start(QK_LAYOUT_VECQUANT, plain);
  checkpoint.bits = plain.bits;
  HostMatrix zeros = plain.scales;
  zeros.fill(
      [&](int64_t row, int64_t) { return plain.scales.at(row, 0) * zero_at(plain, row, 0); });
  checkpoint.tensors["qweight"] = streams_down_columns(plain);
  checkpoint.tensors["scales"] = array_of(plain.scales);
  checkpoint.tensors["zeros"] = array_of(zeros);
  checkpoint.plain.zeros = constant_matrix(QK_UINT8, plain.n(), 1, 0);
  checkpoint.plain.offsets = zeros;
  checkpoint.plain.offsets.fill([&](int64_t row, int64_t) { return -zeros.at(row, 0); });
  return checkpoint;
}

Checkpoint write_gptq(const PlainWeights &plain, qk_zero_rule rule) {
  Checkpoint checkpoint = start(QK_LAYOUT_GPTQ, plain);
  checkpoint.bits = plain.bits;
  checkpoint.group_size = plain.group_size;
  checkpoint.zero_rule = rule;
  checkpoint.tensors["qweight"] = streams_down_columns(plain);
  checkpoint.tensors["qzeros"] = {
      QK_INT32, {plain.scales.columns, plain.n() * plain.bits / 32}, [&](const Index &i) {
        return gptq_zeros_word(plain, rule, i[0], i[1]);
      }};
  checkpoint.tensors["scales"] = array_of(transposed(plain.scales));
  checkpoint.tensors["g_idx"] = group_index(plain);
  return checkpoint;
}

Checkpoint write_awq(const PlainWeights &plain) {
  Checkpoint checkpoint = start(QK_LAYOUT_AWQ, plain);
  checkpoint.tensors["qweight"] = {
      QK_INT32, {plain.k(), plain.n() / 8}, [&](const Index &i) {
        return awq_word(i[1], [&](int64_t row) { return plain.codes.at(row, i[0]); });
      }};
  checkpoint.tensors["qzeros"] = {
      QK_INT32, {plain.scales.columns, plain.n() / 8}, [&](const Index &i) {
        return awq_word(i[1], [&](int64_t row) { return zero_at(plain, row, i[0]); });
      }};
  checkpoint.tensors["scales"] = array_of(transposed(plain.scales));
  return checkpoint;
}

Checkpoint write_compressed_tensors(const PlainWeights &plain, qk_dtype zero_type) {
  Checkpoint checkpoint = start(QK_LAYOUT_COMPRESSED_TENSORS, plain);
  auto &tensors = checkpoint.tensors;
  const int bits = checkpoint.bits = plain.bits;
  const int64_t groups = plain.scales.columns;
  const auto codes_word = [&](const Index &i) {
    return stream_word(i[1], bits, plain.k(), [&](int64_t at) { return plain.codes.at(i[0], at); });
  };
  const auto zeros_word = [&](const Index &i) {
    return stream_word(i[0], bits, plain.n(), [&](int64_t at) { return plain.zeros.at(at, i[1]); });
  };
  const auto signed_zero = [&](const Index &i) {
    return plain.zeros.at(i[0], i[1]) - (1 << (bits - 1));
  };
  const auto size = [&](const Index &i) { return i[0] == 0 ? plain.n() : plain.k(); };
  tensors["weight_packed"] = {QK_INT32, {plain.n(), pieces(plain.k() * bits, 32)}, codes_word};
  tensors["weight_scale"] = array_of(plain.scales);
  tensors["weight_shape"] = {QK_INT64, {2}, size};
  if (plain.zeros) {
    tensors["weight_zero_point"] =
        zero_type == QK_INT8 ? Array(QK_INT8, {plain.n(), groups}, signed_zero)
                             : Array(QK_INT32, {pieces(plain.n() * bits, 32), groups}, zeros_word);
  }
  if (plain.g_idx) {
    tensors["weight_g_idx"] = group_index(plain);
  }
  return checkpoint;
}

Checkpoint write_tinygemm(const PlainWeights &plain, int inner_tiles) {
  Checkpoint checkpoint = start(QK_LAYOUT_TINYGEMM, plain);
  const auto byte = [&](const Index &i) {
    return 16 * plain.codes.at(i[0], 2 * i[1]) + plain.codes.at(i[0], 2 * i[1] + 1);
  };
  const auto tile_word = [&](const Index &i) {
    const int64_t row = 8 * i[0] + i[2] / 4;
    const int64_t first = 16 * (inner_tiles * i[1] + 2 * i[3]) + 2 * (i[2] % 4);
    return stream_word(0, 4, row < plain.n() ? 8 : 0, [&](int64_t nibble) {
      return plain.codes.at(row, first + 8 * (nibble % 4) + nibble / 4);
    });
  };
  const auto parameter = [&](const Index &i) {
    return i[1] < plain.n() ? (i[2] == 0 ? plain.scales : plain.offsets).at(i[1], i[0]) : 0;
  };
  const int64_t tiles = pieces(plain.n(), 8);
  checkpoint.tensors["weight"] =
      inner_tiles == 0
          ? Array(QK_UINT8, {plain.n(), plain.k() / 2}, byte)
          : Array(QK_INT32, {tiles, plain.k() / 16 / inner_tiles, 32, inner_tiles / 2}, tile_word);
  checkpoint.tensors["scales_and_zeros"] = {
      QK_BFLOAT16, {plain.scales.columns, inner_tiles == 0 ? plain.n() : 8 * tiles, 2}, parameter};
  return checkpoint;
}

Checkpoint write_allspark(const PlainWeights &plain) {
  Checkpoint checkpoint = start(QK_LAYOUT_ALLSPARK, plain);
  checkpoint.tensors["qweight"] = array_of(transposed(plain.codes));
  add_allspark_parameters(checkpoint, plain.n(), [](int64_t place) { return place; });
  return checkpoint;
}

Checkpoint write_allspark_n32k16(const PlainWeights &plain) {
  Checkpoint checkpoint = start(QK_LAYOUT_ALLSPARK_N32K16, plain);
  const int64_t k = plain.k();
  const int64_t padded = 32 * pieces(plain.n(), 32);
  const auto byte = [&](const Index &i) {
    const int64_t line = (i[0] * k + i[1]) / (4 * k);
    const int64_t place = (i[0] * k + i[1]) % (4 * k);
    const int64_t row = line / 8 * 32 + place / 4 % 4 * 8 + line % 8;
    const int64_t column = place / 64 * 16 + place / 2 % 2 * 8 + place / 16 % 4 * 2 + place % 2;
    return row < plain.n() ? plain.codes.at(row, column) : 0;
  };
  checkpoint.tensors["qweight"] = {QK_UINT8, {padded, k}, byte};
  add_allspark_parameters(checkpoint, padded, [](int64_t place) {
    return place / 32 * 32 + place % 4 * 8 + place % 32 / 4;
  });
  return checkpoint;
}

Checkpoint random_checkpoint(qk_layout layout, int variant, uint64_t seed) {
  Random shape(100 * layout + variant);
  Random rows(shape.bits() + seed);
  WeightsSpec spec{.n = rows.integer(1, 70),
                   .bits = kEveryWidth[variant % 4],
                   .scale_type = shape.pick<qk_dtype>({QK_FLOAT16, QK_BFLOAT16}),
                   .zeros = variant % 5 == 4 ? Zeros::kNone : Zeros::kInteger,
                   .seed = rows.bits()};
  switch (layout) {
    case QK_LAYOUT_VECQUANT:
      spec.k = 32 * shape.integer(1, 10);
      spec.group_size = QK_PER_CHANNEL;
      spec.scale_type = variant < 8 ? QK_FLOAT32 : QK_FLOAT16;
      return write_vecquant(random_weights(spec));
    case QK_LAYOUT_GPTQ:
      return random_gptq(spec, variant, shape, rows);
    case QK_LAYOUT_AWQ:
      spec.bits = 4;
      spec.n = 8 * pieces(spec.n, 8);
      spec.group_size = shape.pick({32, 48, 64, 128});
      spec.k = spec.group_size * shape.integer(1, 4);
      return write_awq(random_weights(spec));
    case QK_LAYOUT_COMPRESSED_TENSORS:
      spec.group_size = shape.pick({25, 32, 77, 128});
      spec.k = spec.group_size * shape.integer(1, 4);
      spec.g_idx = variant % 3 == 0 ? GroupIndex::kShuffled : GroupIndex::kNone;
      return write_compressed_tensors(random_weights(spec), variant < 8 ? QK_INT32 : QK_INT8);
    case QK_LAYOUT_TINYGEMM: {
      const int inner_tiles = variant % 4 == 0 ? 0 : 1 << variant % 4;
      spec.group_size = shape.pick({32, 64, 128, 256});
      spec.k = std::max<int64_t>(spec.group_size, 16L * inner_tiles) * shape.integer(1, 3);
      spec.bits = 4;
      spec.zeros = Zeros::kNone;
      spec.scale_type = spec.offset_type = QK_BFLOAT16;
      return write_tinygemm(random_weights(spec), inner_tiles);
    }
    case QK_LAYOUT_ALLSPARK:
      spec.k = shape.integer(1, 300);
      return write_allspark(random_allspark_weights(spec, variant));
    default:
      spec.n = 16 * pieces(spec.n, 16);
      spec.k = 16 * shape.integer(1, 20);
      return write_allspark_n32k16(random_allspark_weights(spec, variant));
  }
}

}  // namespace qk::test
