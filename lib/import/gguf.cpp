// GGUF's rows of blocks, which ggml_types.h describes.

#include "lib/import/gguf.h"

#include <cstring>

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/ggml_types.h"

namespace qk {
namespace {

// The first `count` of a block's numbers, with their places worked out once.
class NumberPlaces {
 public:
  NumberPlaces(const ggml::Numbers &numbers, int count)
      : numbers_(numbers), low_(places(numbers.low, count)), high_(places(numbers.high, count)) {}

  // The block's bytes lie `stride` apart.
  [[nodiscard]] int read(const uint8_t *block, int64_t stride, int index) const {
    const auto field = [&](int bit, int bits) {
      return block[bit / 8 * stride] >> bit % 8 & ((1 << bits) - 1);
    };
    const int low_bits = numbers_.low.bits;
    const int stored = field(low_[index], low_bits) | field(high_[index], numbers_.high.bits)
                                                          << low_bits;
    return (stored ^ numbers_.flipped_bits) - numbers_.bias;
  }

  // To a block that began as zeros.
  void write(uint8_t *block, int index, int number) const {
    const int stored = (number + numbers_.bias) ^ numbers_.flipped_bits;
    const int low_bits = numbers_.low.bits;
    block[low_[index] / 8] |= (stored & ((1 << low_bits) - 1)) << low_[index] % 8;
    block[high_[index] / 8] |= stored >> low_bits << high_[index] % 8;
  }

 private:
  static std::vector<int> places(const ggml::Field &field, int count) {
    return tabulate(count, [&](int64_t i) {
      return field.bits == 0 ? 0 : field.first_bit(static_cast<int>(i));
    });
  }

  const ggml::Numbers &numbers_;
  std::vector<int> low_;
  std::vector<int> high_;
};

void locate_codes(ImportedMatrix &matrix, const ggml::Type &type, const Matrix &bytes) {
  const auto columns_of = [&](const ggml::Field &field) {
    return tabulate(field.bits == 0 ? 0 : matrix.k, [&](int64_t column) {
      const int bit = field.first_bit(static_cast<int>(column % type.columns));
      return 8 * bytes.index(0, column / type.columns * type.bytes + bit / 8) + bit % 8;
    });
  };
  matrix.codes = static_cast<const uint8_t *>(bytes.data);
  matrix.field_bits = type.codes.low.bits;
  matrix.flipped_bits = type.codes.flipped_bits;
  matrix.high_bits = type.codes.high.bits;
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) { return 8 * bytes.index(row, 0); });
  matrix.column_bit = columns_of(type.codes.low);
  matrix.high_column_bit = columns_of(type.codes.high);
}

// Makes planes of the blocks, which are in host memory.
class PlaneReader {
 public:
  PlaneReader(ImportedMatrix &matrix, const ggml::Type &type, const Matrix &bytes)
      : matrix_(matrix), type_(type), bytes_(bytes), blocks_(matrix.k / type.columns) {}

  // The float at a byte of each block.
  Matrix floats(int at, DType type, bool negated = false) const {
    const Matrix plane = matrix_.allocate(type, matrix_.n, blocks_);
    const int size = size_of(type);
    auto *to = static_cast<uint8_t *>(plane.data);
    for_each_block([&](int64_t row, int64_t index, const uint8_t *block) {
      const uint8_t *from = block + at * bytes_.column_stride;
      const auto bits =
          static_cast<uint16_t>(from[0] | from[(size - 1) * bytes_.column_stride] << 8);
      if (size == 1 ? bits == 0xffff : (bits & 0x7c00) == 0x7c00) {
        fail(QK_INVALID_ARGUMENT, "the ", type, " at weight[", row, ", ", index * type_.bytes + at,
             "] is ", load_entry(&bits, type, 0), ", but the scales of ", type_.name,
             " must be finite");
      }
      const uint16_t entry = negated ? bits ^ 0x8000 : bits;
      std::memcpy(to, &entry, size);
      to += size;
    });
    return plane;
  }

  Matrix integers(const ggml::Numbers &numbers, int count) const {
    const Matrix plane = matrix_.allocate(DType::kInt8, matrix_.n, blocks_ * count);
    const NumberPlaces places(numbers, count);
    auto *to = static_cast<int8_t *>(plane.data);
    for_each_block([&](int64_t, int64_t, const uint8_t *block) {
      for (int i = 0; i < count; ++i) {
        *to++ = static_cast<int8_t>(places.read(block, bytes_.column_stride, i));
      }
    });
    return plane;
  }

 private:
  template <typename Visit>
  void for_each_block(Visit visit) const {
    for (int64_t row = 0; row < matrix_.n; ++row) {
      for (int64_t index = 0; index < blocks_; ++index) {
        visit(row, index,
              static_cast<const uint8_t *>(bytes_.data) + bytes_.index(row, index * type_.bytes));
      }
    }
  }

  ImportedMatrix &matrix_;
  const ggml::Type &type_;
  const Matrix &bytes_;
  int64_t blocks_;  // of a row
};

// float32 holds each product exactly.
void join_levels(ImportedMatrix &matrix, Matrix &integers, Matrix &supers) {
  if (supers.data == nullptr) {
    return;
  }
  const Matrix joined = matrix.allocate(DType::kFloat32, integers.rows, integers.columns);
  const int64_t count = integers.columns / supers.columns;
  for (int64_t i = 0; i < joined.rows * joined.columns; ++i) {
    static_cast<float *>(joined.data)[i] = load_entry(integers.data, integers.type, i) *
                                           load_float(supers.data, supers.type, i / count);
  }
  integers = joined;
  supers = {};
}

// A shard that cuts a block can never be blocks again, so it takes planes that the plain layout
// has.
void make_plain(ImportedMatrix &matrix) {
  join_levels(matrix, matrix.scales, matrix.super_scales);
  join_levels(matrix, matrix.offsets, matrix.super_offsets);
  if (matrix.is_unsigned) {
    matrix.zeros = matrix.allocate(DType::kUInt8, matrix.n, matrix.scales.columns);
    matrix.is_unsigned = false;
  }
  matrix.ggml_type = 0;
}

}  // namespace

ImportedMatrix import_gguf(const ImportRequest &request) {
  const ggml::Type &type = ggml::computed_type(request.ggml_type);
  const int span = type.scale_format().span_columns;
  ImportedMatrix matrix;
  matrix.format = format_named(type.format);
  matrix.ggml_type = type.id;
  matrix.is_unsigned = type.has_offsets();
  require(request.bits == 0 || request.bits == matrix.traits().bits, "bits is ", request.bits,
          ", but ", type.name, " has ", matrix.traits().bits);

  request.tensors.require_names_among({"weight"});
  const Tensor &weight = request.tensors.get("weight");
  weight.require_type({DType::kUInt8});
  const Matrix bytes = weight.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, bytes of a row]");
  require(bytes.columns % type.bytes == 0, "tensor 'weight' has rows of ", bytes.columns,
          " bytes, but a block of ", type.name, " has ", type.bytes);
  set_shape(matrix, bytes.rows, bytes.columns / type.bytes * type.columns, weight.name);
  require(request.group_size == 0 || request.group_size == span ||
              (request.group_size == QK_PER_CHANNEL && matrix.k == span),
          "group_size is ", request.group_size, ", but ", type.name, " has ", span);
  locate_codes(matrix, type, bytes);
  matrix.group_of_column =
      tabulate(matrix.k, [&](int64_t column) { return static_cast<int32_t>(column / span); });

  const Matrix on_host = request.on_host(bytes);
  const PlaneReader planes(matrix, type, on_host);
  if (type.is_two_level()) {
    matrix.super_groups = type.columns / span;
    matrix.super_scales = planes.floats(type.scale_at, DType::kFloat16);
    matrix.scales = planes.integers(type.scales, type.columns / span);
    if (type.has_offsets()) {
      matrix.super_offsets = planes.floats(type.offset_at, DType::kFloat16, /*negated=*/true);
      matrix.offsets = planes.integers(type.offsets, type.columns / span);
    }
  } else {
    matrix.scales = planes.floats(type.scale_at, type.scale_type);
    if (type.has_offsets()) {
      matrix.offsets = planes.floats(type.offset_at, DType::kFloat16);
    }
  }
  if (request.column_multiple % type.columns != 0) {
    make_plain(matrix);
  }
  return matrix;
}

std::vector<uint8_t> export_gguf(const WeightFormat &format, const uint8_t *codes,
                                 const Parameters &parameters) {
  const ggml::Type &type = ggml::computed_type(format.ggml_type);
  const bool two_level = type.is_two_level();
  const int spans = two_level ? type.columns / format.scales.span_columns : 0;  // of a block
  const NumberPlaces code_places(type.codes, type.columns);
  const NumberPlaces scale_places(type.scales, spans);
  const NumberPlaces offset_places(type.offsets, spans);
  const int64_t blocks = format.n * (format.k / type.columns);
  std::vector<uint8_t> bytes(blocks * type.bytes);
  for (int64_t index = 0; index < blocks; ++index) {
    uint8_t *block = &bytes[index * type.bytes];
    const auto write_float = [&](int at, DType float_type, float value) {
      float bits = 0;  // room for any type
      store_entry(&bits, float_type, 0, value);
      std::memcpy(block + at, &bits, size_of(float_type));
    };
    const auto write_integers = [&](const NumberPlaces &places, Plane plane) {
      for (int i = 0; i < spans; ++i) {
        places.write(block, i, static_cast<int>(parameters[plane][index * spans + i]));
      }
    };
    for (int i = 0; i < type.columns; ++i) {
      code_places.write(block, i, *codes++);
    }
    write_float(type.scale_at, type.scale_type,
                parameters[two_level ? kSuperScales : kScales][index]);
    write_integers(scale_places, kScales);
    if (type.has_offsets()) {
      write_float(type.offset_at, DType::kFloat16,
                  two_level ? -parameters[kSuperOffsets][index] : parameters[kOffsets][index]);
      write_integers(offset_places, kOffsets);
    }
  }
  return bytes;
}

}  // namespace qk
