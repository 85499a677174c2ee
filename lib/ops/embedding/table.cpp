#include "lib/ops/embedding/table.h"

#include <cmath>

#include "lib/core/error.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

RowFormat format_of(const TableRequest &request) {
  const auto [bits, dim] = std::pair(request.bits, request.dim);
  require(request.layout == QK_ROWS_FUSED || request.layout == QK_ROWS_TBE, "layout is ",
          request.layout, ", but must be QK_ROWS_FUSED or QK_ROWS_TBE");
  require(bits == 2 || bits == 4 || bits == 8 || bits == 16, "bits is ", bits,
          ", but must be 2, 4, 8 or 16");
  require(dim >= 1 && dim <= kMaxEmbeddingDim, "dim is ", dim, ", but must be from 1 to ",
          kMaxEmbeddingDim);
  require(dim * bits % 8 == 0, "dim is ", dim, ", but at ", bits, " bits it must be a multiple of ",
          8 / bits);
  return {static_cast<int32_t>(dim), static_cast<int16_t>(bits), request.layout == QK_ROWS_TBE};
}

// Tensor::matrix would limit the rows as it does those of weights.
Matrix matrix_of(const Tensor &tensor) {
  require(tensor.rank == 2, "tensor '", tensor.name, "' has a rank of ", tensor.rank,
          ", but must be a matrix");
  const auto [rows, columns] = std::pair(tensor.shape[0], tensor.shape[1]);
  return {tensor.data,
          tensor.type,
          rows,
          columns,
          rows <= 1 ? columns : tensor.strides[0],
          columns == 1 ? 1 : tensor.strides[1]};
}

void require_separate_rows(const Matrix &matrix, const char *name) {
  require(matrix.column_stride == 1 && matrix.row_stride >= matrix.columns, "tensor '", name,
          "' has the strides [", matrix.row_stride, ", ", matrix.column_stride,
          "], but its rows must be contiguous and must not overlap");
}

Matrix floats_for(const TableView &table, const Tensor &tensor) {
  tensor.require_type(kFloatTypes);
  const Matrix matrix = matrix_of(tensor);
  require(matrix.rows == table.rows && matrix.columns == table.format.dim, "tensor '", tensor.name,
          "' has the shape [", matrix.rows, ", ", matrix.columns, "], but must be [rows, dim] = [",
          table.rows, ", ", table.format.dim, "]");
  return matrix;
}

TableView view_of_rows(const TableRequest &request) {
  const RowFormat format = format_of(request);
  if (format.bits == 16) {
    request.rows.require_type({DType::kUInt8, DType::kFloat16});
  } else {
    request.rows.require_type({DType::kUInt8});
  }
  const Matrix rows = matrix_of(request.rows);
  require_separate_rows(rows, "rows");
  const int64_t width = rows.columns * size_of(rows.type);
  const int64_t stride = rows.row_stride * size_of(rows.type);
  require(format.tbe ? width >= format.bytes() : width == format.bytes(), "tensor 'rows' has ",
          width, " bytes a row, but ", format.dim, " columns of ", format.bits, " bits take ",
          format.bytes(), " in the ", format.tbe ? "TBE" : "fused", " layout");
  require(rows.rows <= kMaxTableRows && stride <= kMaxRowStride, "tensor 'rows' has ", rows.rows,
          " rows that are ", stride, " bytes apart, but each number must be below 2^31");
  return {.data = rows.rows == 0 ? nullptr : static_cast<const uint8_t *>(rows.data),
          .rows = static_cast<int32_t>(rows.rows),
          .row_stride = static_cast<int32_t>(stride),
          .format = format};
}

// Names the value that is to blame: the first that is not finite, or else the largest.
[[noreturn]] void refuse_row(Job &job, const Matrix &weight, int64_t row) {
  Matrix values = weight.slice(row, 1);
  values.data = const_cast<void *>(job.on_host(values.data, values.extent_bytes()));
  int64_t worst = 0;
  for (int64_t column = 1; column < values.columns && std::isfinite(values.load(0, worst));
       ++column) {
    if (!(std::abs(values.load(0, column)) <= std::abs(values.load(0, worst)))) {
      worst = column;
    }
  }
  const float value = values.load(0, worst);
  fail(QK_INVALID_ARGUMENT, "weight[", row, ", ", worst, "] is ", value, ", but must be ",
       std::isfinite(value) ? "small enough for the types of this layout" : "finite");
}

}  // namespace

Matrix bytes_of(const TableView &table) {
  return {const_cast<uint8_t *>(table.data), DType::kUInt8, table.rows, table.format.bytes(),
          table.row_stride};
}

EmbeddingTable attach_embedding(const std::shared_ptr<Backend> &backend,
                                const TableRequest &request) {
  TableView view = view_of_rows(request);
  if (view.rows > 0) {
    backend->require_addressable(view.data, "rows", nullptr);
  }
  if (const std::optional<Tensor> &mapping = request.mapping) {
    mapping->require_type({DType::kInt32});
    const int64_t size = mapping->shape[0];
    require(mapping->rank == 1 && size <= kMaxTableRows && (size == 1 || mapping->strides[0] == 1),
            "tensor 'mapping' has a rank of ", mapping->rank, ", with ", size,
            " entries at a stride of ", mapping->strides[0],
            ", but must be a contiguous vector of less than 2^31");
    backend->require_addressable(mapping->data, "mapping", nullptr);
    view.mapping = static_cast<const int32_t *>(mapping->data);
    view.mapping_size = static_cast<int32_t>(size);
  }
  return {backend, view};
}

void quantize_embedding(Job &job, const TableRequest &request, const Tensor &weight) {
  const TableView table = view_of_rows(request);
  RowQuantizeTask task{floats_for(table, weight), table.format};
  if (table.rows == 0) {
    return;
  }
  // Through scratch memory, so that a refusal leaves the caller's rows as they were.
  task.rows = static_cast<uint8_t *>(job.scratch(int64_t{table.rows} * table.format.bytes()));
  job.await(weight.data);
  if (const std::optional<int64_t> row = job.quantizer().quantize_rows(task)) {
    refuse_row(job, task.weight, *row);
  }
  job.await(table.data);
  job.scatter(bytes_of(table), task.rows);
}

void dequantize_embedding(const EmbeddingTable &table, const Tensor &out, qk_stream stream) {
  const Matrix y = floats_for(table.view, out);
  if (y.rows == 0) {
    return;
  }
  require_separate_rows(y, "out");
  require(!overlap(y, bytes_of(table.view)), "out overlaps the table's rows");
  require(!overlap(y, byte_range(table.view.mapping,
                                 table.view.mapping_size * int64_t{sizeof(int32_t)})),
          "out overlaps the table's mapping");
  table.backend->require_addressable(y.data, "out", stream);

  // It is a lookup of every stored row.
  Feature all{table.view};
  all.table.mapping = nullptr;
  table.backend->bags().pool({{.index_count = y.rows, .fixed_length = 1, .y = y}, {&all, 1}},
                             stream);
}

}  // namespace qk
