#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/embeddings.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

qk_status quantize(qk_context *context, const TableSpec &spec, const qk_tensor &rows,
                   const qk_tensor &weight) {
  const qk_embedding_args args = embedding_args(spec, &rows);
  return qk_quantize_embedding(context, &args, &weight, nullptr);
}

HostMatrix dequantized(qk_context *context, const Table &table, qk_dtype type, int64_t gap = 0) {
  const DeviceMatrix out(context, blank_matrix(type, table.spec.rows, table.spec.dim, gap));
  const qk_tensor tensor = out.tensor();
  ok(qk_dequantize_embedding(table.handle.get(), &tensor, nullptr));
  return out.download();
}

std::vector<TableSpec> every_format() {
  std::vector<TableSpec> specs;
  for (const int bits : {2, 4, 8, 16}) {
    for (const qk_row_layout layout : {QK_ROWS_FUSED, QK_ROWS_TBE}) {
      specs.push_back({.rows = 9, .dim = 144, .bits = bits, .layout = layout});
      specs.push_back({9, bits < 8 ? 44 : 43, bits, layout, 3, 1, true});
    }
  }
  return specs;
}

BACKEND_TEST("dequantized rows are their values, rounded once", "[embedding]") {
  for (const TableSpec &spec : every_format()) {
    CAPTURE(spec.bits, spec.layout, spec.dim);
    const Table table(context, spec);
    HostMatrix expected = blank_matrix(QK_FLOAT32, spec.rows, spec.dim);
    expected.fill([&](int64_t row, int64_t column) {
      const auto [scaled_code, bias] = table.terms(row, column);
      return scaled_code + bias;
    });
    for (const qk_dtype type : {QK_FLOAT32, QK_FLOAT16, QK_BFLOAT16}) {
      CHECK(dequantized(context, table, type, 3) == converted(expected, type, 3));
    }
  }
}

BACKEND_TEST("quantized rows are within half a step, with the same bytes from anywhere",
             "[embedding]") {
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  for (const TableSpec &spec : every_format()) {
    CAPTURE(spec.bits, spec.layout, spec.dim);
    HostMatrix weight = random_matrix(QK_FLOAT32, spec.rows, spec.dim, spec.bits);
    for (int64_t column = 0; column < spec.dim; ++column) {
      weight.set(0, column, 0.3);  // a constant row, which float16 rounds upward
      weight.set(1, column, weight.at(1, column) * 1e-6);
    }
    const Table table(context, spec);
    const DeviceMatrix by_columns(context, transposed(weight));
    ok(quantize(context, spec, table.rows.tensor(), transposed(by_columns.tensor())));
    const HostMatrix values = dequantized(context, table, QK_FLOAT32);
    double worst = 0;
    for (int64_t i = 0; i < spec.rows * spec.dim; ++i) {
      const auto [row, column] = std::div(i, spec.dim);
      worst = std::max(std::abs(values.at(row, column) - weight.at(row, column)), worst);
    }
    CHECK(worst <= 3.0 / ((1 << spec.bits) - 1) + 4e-3);  // the weights lie within -3 and 3

    for (qk_context *quantizer : {context, cpu.get()}) {
      const HostMatrix on_host = blank_matrix(QK_UINT8, spec.rows, spec.row_bytes(), spec.gap);
      ok(quantize(quantizer, spec, on_host.tensor(), weight.tensor()));
      CHECK(on_host == table.rows.download());
    }
  }
}

BACKEND_TEST("a value with no encoding is refused, and no row changes", "[embedding][refusal]") {
  for (const int bits : {4, 8, 16}) {
    const Table table(context, {.rows = 6, .bits = bits});
    const auto quantize_with = [&](double value) {
      HostMatrix weight = random_matrix(QK_FLOAT32, 6, 64, 1);
      weight.set(4, 37, value);
      const DeviceMatrix on_device(context, weight);
      return quantize(context, table.spec, table.rows.tensor(), on_device.tensor());
    };
    for (const double value : {NAN, INFINITY, -INFINITY}) {
      CHECK_THAT(quantize_with(value), Refused({"weight[4, 37]", "finite"}));
    }
    if (bits != 8) {
      CHECK_THAT(quantize_with(-7e4), Refused({"weight[4, 37] is -70000", "small enough"}));
    }
    CHECK(table.rows.download() == table.rows.initial());
  }
}

BACKEND_TEST("bad descriptions of a table are refused", "[embedding][refusal]") {
  const Table table(context, {});
  const auto attach_with = [&](const TableSpec &spec, const qk_tensor &rows,
                               const qk_tensor *mapping = nullptr) {
    const qk_embedding_args args = embedding_args(spec, &rows, mapping);
    qk_embedding_table *handle = nullptr;
    const qk_status status = qk_attach_embedding(context, &args, &handle);
    CHECK(handle == nullptr);
    return status;
  };
  const qk_tensor rows = table.rows.tensor();
  CHECK_THAT(attach_with({.layout = 0}, rows), Refused({"layout is 0"}));
  CHECK_THAT(attach_with({.bits = 3}, rows), Refused({"bits is 3"}));
  CHECK_THAT(attach_with({.dim = 0}, rows), Refused({"dim is 0"}));
  CHECK_THAT(attach_with({.dim = 63}, rows), Refused({"dim is 63", "multiple of 2"}));
  CHECK_THAT(attach_with({.dim = 62}, rows), Refused({"36 bytes a row", "take 35"}));
  CHECK_THAT(attach_with({.dim = 66, .layout = QK_ROWS_TBE}, rows), Refused({"take 37", "TBE"}));
  CHECK_THAT(attach_with({}, transposed(rows)), Refused({"contiguous"}));
  CHECK_THAT(attach_with({}, rows, &rows), Refused({"'mapping' is uint8"}));
  qk_tensor changed = rows;
  changed.shape[0] = int64_t{1} << 31;
  CHECK_THAT(attach_with({}, changed), Refused({"2147483648 rows"}));
  changed = rows;
  changed.dtype = QK_INT32;
  CHECK_THAT(attach_with({}, changed), Refused({"'rows' is int32"}));
  CHECK_THAT(attach_with({}, rows, &changed), Refused({"'mapping' has a rank of 2"}));

  const DeviceMatrix narrow(context, blank_matrix(QK_FLOAT32, 50, 63));
  const qk_tensor out = narrow.tensor();
  CHECK_THAT(qk_dequantize_embedding(table.handle.get(), &out, nullptr), Refused({"[50, 64]"}));
  CHECK_THAT(quantize(context, table.spec, rows, out), Refused({"'weight'", "[50, 64]"}));
  CHECK(qk_destroy_embedding(nullptr) == QK_OK);
}

}  // namespace
}  // namespace qk::test
