// bitsandbytes' NF4 and FP4. Codes and blocks run over the flattened matrix, with the first code of
// a byte in its high nibble.

#include "lib/import/bitsandbytes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/core/error.h"
#include "lib/core/formats/table.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"
#include "lib/text/json.h"

namespace qk {
namespace {

Matrix read_vector(const ImportRequest &request, std::string_view name, DType type, int64_t count,
                   std::string_view meaning) {
  const Tensor &tensor = request.tensors.get(name);
  tensor.require_type({type});
  Matrix vector = tensor.row_vector(count, meaning);
  vector.data = finite_on_host(request, tensor).data;
  return vector;
}

uint8_t byte_at(const Matrix &vector, int64_t index) {
  return static_cast<const uint8_t *>(vector.data)[vector.index(0, index)];
}

QuantState read_state(const ImportRequest &request, const Tensor &tensor) {
  const Matrix bytes = read_vector(request, tensor.name, DType::kUInt8, Tensor::kAnySize, "text");
  const auto text = tabulate(std::min(bytes.columns, QuantState::kMaxBytes + 1),
                             [&](int64_t i) { return static_cast<char>(byte_at(bytes, i)); });
  return {{text.data(), text.size()}, tensor.name};
}

void require_usual_table(const ImportRequest &request, const FormatTraits &traits) {
  const Matrix table =
      read_vector(request, "weight.quant_map", DType::kFloat32, kTableCodes, "[codes]");
  for (int code = 0; code < kTableCodes; ++code) {
    if (const float usual = kValueTables[traits.value_table].values[code];
        table.load(0, code) != usual) {
      fail(QK_UNSUPPORTED, "weight.quant_map[", code, "] is ", table.load(0, code), ", but ",
           traits.name, " has ", usual, " there, and no other table is supported");
    }
  }
}

// A scale for each block.
std::vector<float> read_absmax(const ImportRequest &request, const QuantState &state) {
  const bool is_nested = state.nested_block_size != 0;
  const int64_t blocks = ceil_div(state.n * state.k, state.block_size);
  const Matrix absmax = read_vector(
      request, "weight.absmax", is_nested ? DType::kUInt8 : DType::kFloat32, blocks, "[blocks]");
  if (!is_nested) {
    require(!request.tensors.find("weight.nested_absmax"),
            "tensor 'weight.nested_absmax' is given, but the quant_state has no nested_blocksize");
    return tabulate(blocks, [&](int64_t block) { return absmax.load(0, block); });
  }
  const Matrix table =
      read_vector(request, "weight.nested_quant_map", DType::kFloat32, 256, "[codes]");
  const Matrix scales =
      read_vector(request, "weight.nested_absmax", DType::kFloat32,
                  ceil_div(blocks, state.nested_block_size), "[blocks / nested_blocksize]");
  return tabulate(blocks, [&](int64_t block) {
    const float scale =
        table.load(0, byte_at(absmax, block)) * scales.load(0, block / state.nested_block_size) +
        state.nested_offset;
    require(std::isfinite(scale), "the scale of block ", block, " is too large for float32");
    return scale;
  });
}

// bnb_4bit_quant_storage may have labelled the bytes as another type.
Matrix bytes_of(const Tensor &weight, int64_t count) {
  const bool is_flat = weight.rank == 1 || (weight.rank == 2 && weight.shape[1] == 1);
  require(is_flat && (weight.strides[0] == 1 || weight.shape[0] == 1) &&
              weight.shape[0] * size_of(weight.type) == ceil_div(count, 2),
          "tensor 'weight' must be one contiguous column of ", ceil_div(count, 2),
          " bytes, for the ", count, " weights of its quant_state");
  return dense_matrix(weight.data, DType::kUInt8, 1, ceil_div(count, 2));
}

void locate_codes(const ImportRequest &request, const Matrix &bytes, ImportedMatrix &matrix) {
  if (matrix.k % 2 == 0) {
    matrix.codes = static_cast<const uint8_t *>(bytes.data);
    matrix.field_bits = 4;
    matrix.row_bit = tabulate(matrix.n, [&](int64_t row) { return 4 * row * matrix.k; });
    matrix.column_bit = tabulate(matrix.k, [](int64_t column) { return 4 * (column ^ 1); });
    return;
  }
  // Odd rows have their nibbles the other way round, which no two tables can say.
  const Matrix from = request.on_host(bytes);
  const Matrix codes = matrix.allocate(DType::kUInt8, matrix.n, matrix.k);
  for (int64_t i = 0; i < matrix.n * matrix.k; ++i) {
    static_cast<uint8_t *>(codes.data)[i] = byte_at(from, i / 2) >> (i % 2 == 0 ? 4 : 0) & 0xf;
  }
  locate_byte_codes(matrix, codes);
}

}  // namespace

QuantState::QuantState(std::string_view json, std::string_view name) {
  require(std::ssize(json) <= kMaxBytes, name, " has more than ", kMaxBytes, " bytes");
  const JsonDocument document(json, name);
  const Json state = document.root();
  const auto size = [&](const char *place) {
    const Json value = state.at(place);
    require(
        value.is(QK_SETTING_INTEGER) && value.integer() >= 1 && value.integer() <= kMaxDimension,
        place, " in ", name, " must be an integer from 1 to ", kMaxDimension);
    return value.integer();
  };
  n = size("shape/0");
  k = size("shape/1");
  require(state["shape"].items().size() == 2, "the shape in ", name, " must be [n, k]");
  block_size = size("blocksize");
  require(name.ends_with(concat("__", state["quant_type"].text())), "quant_type in ", name,
          " must be as that name ends");
  if (!state["nested_blocksize"].is(QK_SETTING_NONE)) {
    nested_block_size = size("nested_blocksize");
    const Json offset = state["nested_offset"];
    require(offset.is(QK_SETTING_FLOAT) || offset.is(QK_SETTING_INTEGER), "nested_offset in ", name,
            " must be a number");
    nested_offset = static_cast<float>(offset.number());
  }
}

ImportedMatrix import_bitsandbytes(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"weight", "weight.absmax", "weight.quant_map",
                               "weight.nested_absmax", "weight.nested_quant_map",
                               QuantState::kNf4Name, QuantState::kFp4Name, "bias"});
  const Tensor &json = tensors.get_one_of({QuantState::kNf4Name, QuantState::kFp4Name});
  const QuantState state = read_state(request, json);
  require(request.group_size == 0 || request.group_size == state.block_size, "group_size is ",
          request.group_size, ", but the blocksize in ", json.name, " is ", state.block_size);
  ImportedMatrix matrix;
  matrix.format =
      fixed_format(request, json.name == QuantState::kNf4Name ? id_of<NF4>() : id_of<FP4>());
  set_shape(matrix, state.n, state.k, json.name);
  check_bias(tensors, matrix.n);
  require_usual_table(request, matrix.traits());
  const Matrix bytes = bytes_of(tensors.get("weight"), matrix.n * matrix.k);

  // Where blocks straddle rows, a group is the most columns that no row's blocks cut.
  const std::vector<float> absmax = read_absmax(request, state);
  const int64_t group_size = std::gcd(matrix.k, state.block_size);
  const int64_t groups = matrix.k / group_size;
  matrix.scales = matrix.allocate(DType::kFloat32, matrix.n, groups);
  auto *scale = static_cast<float *>(matrix.scales.data);
  int64_t left = matrix.n * groups;
  for (const float value : absmax) {
    const int64_t count = std::min(state.block_size / group_size, left);
    scale = std::fill_n(scale, count, value);
    left -= count;
  }
  matrix.group_of_column = consecutive_groups(group_size, matrix.k, groups, "weight.absmax");
  locate_codes(request, bytes, matrix);
  return matrix;
}

}  // namespace qk
