// Quantizing, attaching and dequantizing embedding tables, and pooling bags from them.

#include <cmath>

#include "tests/fuzz/checks.h"

namespace qk::fuzz {
namespace {

constexpr auto kContiguousRows = Arena::Strides::kContiguousRows;

struct Table {
  test::OwnedTable handle;  // null if it was refused
  int64_t dim = 0;
  int64_t index_end = 0;
  bool is_spoilt = false;  // yet accepted, so its values or its mapping may be anything
};

void expect_dequantizes(Arena &arena, const Table &table, const qk_tensor &weight, int64_t bits) {
  const qk_tensor out = arena.output(nullptr, arena.choices.float_type(),
                                     {weight.shape[0], table.dim}, kContiguousRows);
  if (accepted(arena, "qk_dequantize_embedding",
               qk_dequantize_embedding(table.handle.get(), arena.place(out), nullptr)) &&
      !table.is_spoilt) {
    const double bound = 1.0 / ((1 << bits) - 1) + 0.01;  // the floats lie within [-1, 1]
    expect(std::ranges::equal(values_of(out), values_of(weight),
                              [&](double a, double b) { return std::abs(a - b) <= bound; }),
           "a table is within half a step of its floats");
  }
}

Table choose_table(Arena &arena) {
  Choices &choices = arena.choices;
  const qk_row_layout layout = choices.among({QK_ROWS_FUSED, QK_ROWS_TBE});
  const int64_t bits = choices.among({2, 4, 8, 16});
  const int64_t count = choices.between(1, 9);
  const int64_t code_bytes = choices.between(1, 40) * (bits == 16 ? 2 : 1);
  const int64_t dim = code_bytes * 8 / bits;
  const int64_t other_bytes = bits == 16 ? 0 : bits == 8 && layout == QK_ROWS_FUSED ? 8 : 4;
  const int64_t padding = layout == QK_ROWS_TBE ? choices.between(0, 5) : 0;
  const qk_tensor rows =
      arena.output(nullptr, QK_UINT8, {count, code_bytes + other_bytes + padding}, kContiguousRows);
  const qk_tensor weight = arena.input(nullptr, choices.float_type(), {count, dim},
                                       [&](int64_t) { return choices.noise(); });
  auto args = choices.sized<qk_embedding_args>();
  args.layout = choices.number(layout);
  args.bits = choices.number(bits);
  args.dim = choices.number(dim);
  args.rows = arena.place(rows);
  Table table{nullptr, args.dim, count, choices.is_spoilt()};
  const qk_tensor *floats = arena.place(weight);
  if (!accepted(arena, "qk_quantize_embedding",
                qk_quantize_embedding(context(), arena.place(args), floats, nullptr))) {
    return {};
  }
  if (choices.coin()) {
    table.index_end = choices.between(2, 12);
    args.mapping = arena.place(arena.input(
        nullptr, QK_INT32, {table.index_end}, [&](int64_t) { return choices.noise(count + 1) - 1; },
        kContiguousRows));
  }
  table.is_spoilt = table.is_spoilt || choices.is_spoilt();
  qk_embedding_table *handle = nullptr;
  if (accepted(arena, "qk_attach_embedding",
               qk_attach_embedding(context(), arena.place(args), &handle))) {
    table.handle.reset(handle);
    expect_dequantizes(arena, table, weight, bits);
  }
  return table;
}

qk_embedding_bag_args choose_scalars(Choices &choices) {
  auto args = choices.sized<qk_embedding_bag_args>();
  args.pooling = choices.number<qk_pooling>(choices.between(QK_POOL_SUM, QK_POOL_MAX));
  args.index_type = choices.number(choices.index_type());
  args.offset_type = choices.number(choices.coin() ? choices.index_type() : 0);
  args.y_type = choices.number(choices.coin() ? choices.float_type() : 0);
  args.bag_count = choices.count(choices.between(0, 5));
  return args;
}

void choose_bags(Arena &arena, qk_embedding_bag_args &args, int64_t features, int64_t index_end) {
  Choices &choices = arena.choices;
  const int64_t bags = std::clamp<int64_t>(args.bag_count, 0, 100) * features;
  const bool has_offsets = choices.coin();
  args.include_last_offset = choices.number<int32_t>(has_offsets && choices.coin());
  args.index_count =
      choices.count(has_offsets ? choices.between(0, 255) : bags * choices.between(0, 4));
  const int64_t count = args.index_count;
  args.indices =
      arena.rows(args.index_type, 1, count, 0, [&](int64_t) { return choices.noise(index_end); })
          .data;
  if (has_offsets) {
    const double room = static_cast<double>(count) / static_cast<double>(bags + 1);
    const Values offsets = [&](int64_t bag) {
      return std::floor(room * (static_cast<double>(bag) + std::abs(choices.noise()) * 0.99));
    };
    args.offsets = arena
                       .rows(args.offset_type == 0 ? args.index_type : args.offset_type, 1,
                             bags + (args.include_last_offset != 0), 0, offsets)
                       .data;
  }
  if (args.pooling == QK_POOL_MAX ? choices.spoils() : choices.coin()) {
    const Values factors = [&](int64_t) { return choices.noise(); };
    args.sample_weights = static_cast<float *>(arena.rows(QK_FLOAT32, 1, count, 0, factors).data);
  }
}

void pool(Arena &arena, const std::vector<Table> &tables) {
  Choices &choices = arena.choices;
  std::vector<const qk_embedding_table *> handles;
  int64_t index_end = INT64_MAX;
  for (const Table &table : tables) {
    handles.push_back(table.handle.get());
    index_end = std::min(index_end, table.index_end);
    choices.note_spoilt(table.is_spoilt || !table.handle);
  }
  const bool has_own_tables = choices.coin();
  std::vector<int32_t> features(has_own_tables ? tables.size() : choices.between(1, 4));
  int64_t columns = 0;
  for (size_t i = 0; i < features.size(); ++i) {
    const auto any = static_cast<int32_t>(choices.between(0, std::ssize(tables) - 1));
    features[i] = has_own_tables ? static_cast<int32_t>(i) : choices.number(any);
    columns += static_cast<size_t>(features[i]) < tables.size() ? tables[features[i]].dim : 0;
  }

  qk_embedding_bag_args args = choose_scalars(choices);
  args.tables = handles.data();
  args.table_count = choices.spoils() ? choices.among({0, -1}) : std::ssize(tables);
  args.feature_tables = has_own_tables ? nullptr : features.data();
  args.feature_count = choices.spoils() ? choices.among({-1, INT32_MIN}) : std::ssize(features);
  args.y_stride = choices.row_stride(columns);
  args = as_read(args);
  choose_bags(arena, args, std::ssize(features), std::max<int64_t>(index_end, 1));
  const qk_tensor y = arena.rows(args.y_type == 0 ? QK_FLOAT32 : args.y_type, args.bag_count,
                                 columns, args.y_stride);
  args.y = y.data;
  if (choices.coin()) {
    args.fault = arena.place(test::sized<qk_fault>(), true);
  }
  int64_t workspace_size = 0;
  if (qk_query_bag_workspace(arena.place(args), &workspace_size) == QK_OK) {
    expect(workspace_size <= 32 << 20, "no workspace for bags is larger than 32 MiB");
    offer_memory(arena, workspace_size, args.workspace, args.workspace_size);
  }
  const bool is_valid = !choices.is_spoilt();
  if (accepted(arena, "qk_embedding_bag", qk_embedding_bag(arena.place(args), nullptr)) &&
      is_valid) {
    expect_finite(y);
    expect(args.fault == nullptr || args.fault->kind == QK_FAULT_NONE, "valid bags have no fault");
  }
}

}  // namespace

void fuzz(Arena &arena) {
  std::vector<Table> tables(arena.choices.among({1, 1, 2}));
  for (Table &table : tables) {
    table = choose_table(arena);
  }
  for (int call = 0; call < 3; ++call) {
    pool(arena, tables);
  }
}

}  // namespace qk::fuzz
