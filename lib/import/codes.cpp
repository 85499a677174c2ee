#include "lib/import/codes.h"

#include <cstring>

#include "lib/core/error.h"

namespace qk {
namespace {

// Reads the whole words of a stream of 4-bit fields into adjacent bytes. Returns how many there
// are.
int64_t read_nibbles(const uint32_t *words, int64_t stride, int64_t count, uint8_t *fields) {
  for (int64_t word = 0; word < count / 8; ++word) {
    uint64_t bytes = words[word * stride];
    bytes = (bytes | bytes << 16) & 0x0000ffff0000ffff;
    bytes = (bytes | bytes << 8) & 0x00ff00ff00ff00ff;
    bytes = (bytes | bytes << 4) & 0x0f0f0f0f0f0f0f0f;
    std::memcpy(fields + 8 * word, &bytes, sizeof bytes);
  }
  return count / 8;
}

}  // namespace

FormatId fixed_format(const ImportRequest &request, FormatId format) {
  const int bits = traits_of(format).bits;
  require(request.bits == 0 || request.bits == bits, "bits is ", request.bits,
          ", but this layout always has ", bits);
  return format;
}

void set_shape(ImportedMatrix &matrix, int64_t n, int64_t k, std::string_view name) {
  require(n >= 1 && n <= kMaxDimension && k >= 1 && k <= kMaxDimension, "tensor '", name,
          "' gives n = ", n, " and k = ", k, ", but each must be from 1 to ", kMaxDimension);
  matrix.n = n;
  matrix.k = k;
}

void locate_byte_codes(ImportedMatrix &matrix, const Matrix &bytes) {
  matrix.codes = static_cast<const uint8_t *>(bytes.data);
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) { return 8 * bytes.index(row, 0); });
  matrix.column_bit =
      tabulate(matrix.k, [&](int64_t column) { return 8 * bytes.index(0, column); });
}

void locate_stream_codes(ImportedMatrix &matrix, const Matrix &words) {
  const int bits = matrix.traits().bits;
  matrix.codes = static_cast<const uint8_t *>(words.data);
  matrix.field_bits = bits;
  matrix.word_gap_bits = kStreamWordBits * (words.column_stride - 1);
  matrix.row_bit =
      tabulate(matrix.n, [&](int64_t row) { return kStreamWordBits * words.index(row, 0); });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    const int64_t bit = column * bits;
    return kStreamWordBits * words.index(0, bit / kStreamWordBits) + bit % kStreamWordBits;
  });
}

ImportedMatrix import_qweight_columns(const ImportRequest &request) {
  ImportedMatrix matrix;
  matrix.format = integer_format(request.bits);
  const Tensor &qweight = request.tensors.get("qweight");
  qweight.require_type({DType::kInt32});
  const Matrix words =
      qweight.matrix(Tensor::kAnySize, Tensor::kAnySize, "[k * bits / 32, n]").transposed();
  require(words.columns * kStreamWordBits % request.bits == 0, "tensor 'qweight' has ",
          words.columns, " rows, but with bits = ", request.bits, " must have a multiple of ",
          request.bits);
  set_shape(matrix, words.rows, words.columns * kStreamWordBits / request.bits, qweight.name);
  locate_stream_codes(matrix, words);
  return matrix;
}

void read_streams(const Matrix &words, int bits, const Matrix &fields) {
  const auto *from = static_cast<const uint32_t *>(words.data);
  auto *to = static_cast<uint8_t *>(fields.data);
  for (int64_t stream = 0; stream < words.rows; ++stream) {
    uint64_t pending = 0;
    int pending_bits = 0;
    int64_t next_word = bits == 4 && fields.row_stride == 1
                            ? read_nibbles(from + words.index(stream, 0), words.column_stride,
                                           fields.rows, to + fields.index(0, stream))
                            : 0;
    for (int64_t field = 8 * next_word; field < fields.rows; ++field) {
      if (pending_bits < bits) {
        pending |= uint64_t{from[words.index(stream, next_word++)]} << pending_bits;
        pending_bits += kStreamWordBits;
      }
      to[fields.index(field, stream)] = static_cast<uint8_t>(pending & ((1U << bits) - 1));
      pending >>= bits;
      pending_bits -= bits;
    }
  }
}

}  // namespace qk
