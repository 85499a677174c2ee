// QuIP#'s codes, as its checkpoints tile them ("Qidxs") or one e8p::Entry an element ("codes").
// The bits of a tiled code lie apart, so this importer rewrites those codes.

#include <array>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"
#include "lib/core/formats/e8p.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"
#include "lib/import/quip_layer.h"

namespace qk {
namespace {

constexpr int64_t kTileRows = 16;
constexpr int64_t kTileColumns = 64;
constexpr int64_t kWordCodes = 4;

FormatId read_format(const ImportRequest &request) {
  constexpr std::array<int64_t, 3> kIds = {7, 18, 17};  // of 2, 3 and 4 bits
  const FormatId format = codebook_format(request.codebook, request.bits);
  if (const Tensor *tensor = request.tensors.find("codebook_id")) {
    const int64_t id = read_integers(request, as_vector(*tensor), 1, "one number").front();
    const int64_t expected = kIds.at(traits_of(format).bits - 2);
    require(id == expected, "tensor 'codebook_id' is ", id, ", but that of the codebook ",
            traits_of(format).name, " is ", expected);
  }
  return format;
}

// A word holds the high bytes of four codes and then their low bytes, interleaved by bit.
uint32_t code_in(uint64_t word, int slot) {
  auto low = static_cast<uint32_t>(word >> (32 + slot)) & 0x11111111;
  low = (low | low >> 3) & 0x03030303;
  low = (low | low >> 6) & 0x000f000f;
  return (word >> 8 * slot & 0xff) << 8 | ((low | low >> 12) & 0xff);
}

// Adds one matrix of 16-bit codes to the entries. Its words, read row by row from `first_word` of
// each row of Qidxs, are [n / 16, k / 64, 8 pairs of rows, 4 pairs of codes].
void add_tiled_codes(const Matrix &qidxs, int64_t first_word, int shift, const Matrix &entries) {
  const auto *words = static_cast<const uint64_t *>(qidxs.data);
  auto *out = static_cast<e8p::Entry *>(entries.data);
  const int64_t row_words = entries.columns / kWordCodes;
  Position from{0, 0};
  for (int64_t top = 0; top < entries.rows; top += kTileRows) {
    for (int64_t left = 0; left < entries.columns; left += kTileColumns / e8p::kColumns) {
      for (int64_t pair = 0; pair < kTileRows * 2; ++pair) {
        const uint64_t word = words[qidxs.index(from.row, first_word + from.column)];
        from = from.column + 1 < row_words ? Position{from.row, from.column + 1}
                                           : Position{from.row + 1, 0};
        e8p::Entry *corner = out + entries.index(top + pair / 4 * 2, left + pair % 4 * 2);
        for (int slot = 0; slot < kWordCodes; ++slot) {
          corner[slot % 2 * entries.row_stride + slot / 2] |= code_in(word, slot) << shift;
        }
      }
    }
  }
}

// The residuals of the 3-bit codebook are not tiled: a row has a byte for each.
void add_residual_bytes(const Matrix &qidxs, int64_t first_word, const Matrix &entries) {
  const auto *words = static_cast<const uint64_t *>(qidxs.data);
  auto *entry = static_cast<e8p::Entry *>(entries.data);
  for (int64_t row = 0; row < entries.rows; ++row) {
    for (int64_t i = 0; i < entries.columns; ++i) {
      *entry++ |= (words[qidxs.index(row, first_word + i / 8)] >> 8 * (i % 8) & 0xff) << 16;
    }
  }
}

Matrix read_qidxs(const ImportRequest &request, const Tensor &tensor, ImportedMatrix &matrix) {
  const int bits = matrix.traits().bits;
  tensor.require_type({DType::kInt64});
  const Matrix given = tensor.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k * bits / 64]");
  require(given.rows % kTileRows == 0 && given.columns % bits == 0,
          "tensor 'Qidxs' has the shape [", given.rows, ", ", given.columns, "], but ",
          matrix.traits().name, " needs a multiple of ", kTileRows, " rows and of ", bits,
          " columns");
  set_shape(matrix, given.rows, given.columns / bits * kTileColumns, tensor.name);

  const Matrix qidxs = request.on_host(given);
  const Matrix entries = matrix.allocate(DType::kInt32, matrix.n, matrix.k / e8p::kColumns);
  const int64_t main_words = entries.columns / kWordCodes;
  add_tiled_codes(qidxs, 0, 0, entries);
  if (matrix.traits().residual_bits == 8) {
    add_residual_bytes(qidxs, main_words, entries);
  } else if (matrix.traits().residual_bits == 16) {
    add_tiled_codes(qidxs, main_words, 16, entries);
  }
  return entries;
}

Matrix read_codes(const ImportRequest &request, const Tensor &tensor, ImportedMatrix &matrix) {
  tensor.require_type({DType::kInt32});
  const Matrix given = tensor.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k / 8]");
  set_shape(matrix, given.rows, given.columns * e8p::kColumns, tensor.name);
  const int width = matrix.traits().code_bits();
  if (width < kStreamWordBits) {
    const Matrix entries = request.on_host(given);
    for (int64_t row = 0; row < entries.rows; ++row) {
      for (int64_t column = 0; column < entries.columns; ++column) {
        const int32_t entry = static_cast<int32_t *>(entries.data)[entries.index(row, column)];
        require(entry >> width == 0, "codes[", row, ", ", column, "] is ", entry, ", but ",
                matrix.traits().name, " codes are from 0 to ", (1 << width) - 1);
      }
    }
  }
  return given;
}

}  // namespace

ImportedMatrix import_quip(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"Qidxs", "codes", "codebook_id", "SU", "SV", "Wscale", "scaleWH",
                               "fuse_scales", "fuse_sizes", "bias"});
  require(request.group_size == 0 || request.group_size == QK_PER_CHANNEL, "group_size is ",
          request.group_size, ", but a codebook has no groups");
  ImportedMatrix matrix;
  matrix.format = read_format(request);
  matrix.residual_scale = residual_of(matrix.format, request.residual_scale).scale;

  const Tensor *codes = tensors.find("codes");
  require(codes == nullptr || tensors.find("Qidxs") == nullptr,
          "tensors 'Qidxs' and 'codes' are both given, but either holds all the codes");
  const Matrix entries = codes != nullptr ? read_codes(request, *codes, matrix)
                                          : read_qidxs(request, tensors.get("Qidxs"), matrix);
  matrix.codes = static_cast<const uint8_t *>(entries.data);
  matrix.field_bits = kStreamWordBits;
  matrix.row_bit =
      tabulate(matrix.n, [&](int64_t row) { return kStreamWordBits * entries.index(row, 0); });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    return kStreamWordBits * entries.index(0, column / e8p::kColumns);
  });

  matrix.group_of_column.resize(matrix.k);
  matrix.scales = matrix.allocate(DType::kFloat32, matrix.n, 1);
  std::fill_n(static_cast<float *>(matrix.scales.data), matrix.n, 1.0F);
  check_bias(tensors, matrix.n);
  matrix.layer_scales = read_layer_scales(request, matrix.n, matrix.k);
  return matrix;
}

}  // namespace qk
