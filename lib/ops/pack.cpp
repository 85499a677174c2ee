// Packing: import each part, agree on one format, then have the backend write the block.

#include <algorithm>
#include <span>

#include "lib/core/error.h"
#include "lib/import/importer.h"
#include "lib/ops/grouping.h"
#include "lib/ops/parameters.h"
#include "lib/ops/weights.h"

namespace qk {
namespace {

// The chosen rows and columns of an imported matrix.
struct Shard {
  ImportedMatrix matrix;
  Range rows;
  Range columns;
  Groups groups;
};

// Runs `step`, and says which part it was about if it fails.
template <typename Step>
void for_each_part(const PackRequest &request, Step step) {
  for (size_t part = 0; part < request.parts.size(); ++part) {
    try {
      step(part);
    } catch (const Error &error) {
      if (request.parts.size() == 1) {
        throw;
      }
      fail(error.status(), "in parts[", part, "], ", error.what());
    }
  }
}

Range resolve(const Range &range, int64_t size, const char *axis) {
  require(range.first >= 0 && range.first < size, "first_", axis, " is ", range.first,
          ", but must be from 0 to ", size - 1);
  require(range.count >= 0 && range.count <= size - range.first, axis, "_count is ", range.count,
          ", but only ", size - range.first, " of the ", size, " ", axis, "s lie from first_", axis,
          " = ", range.first, " on");
  return {range.first, range.count == 0 ? size - range.first : range.count};
}

Shard import_shard(Job &job, const PackRequest &request, const Part &part) {
  const auto on_host = [&job](Matrix matrix) {
    job.await(matrix.data);
    matrix.data = const_cast<void *>(job.on_host(matrix.data, matrix.extent_bytes()));
    return matrix;
  };
  Shard shard;
  shard.matrix =
      import_matrix(request.layout, {part.tensors, request.bits, request.group_size, on_host});
  shard.rows = resolve(part.rows, shard.matrix.n, "row");
  shard.columns = resolve(part.columns, shard.matrix.k, "column");
  shard.groups = renumber_groups(
      std::span(shard.matrix.group_of_column).subspan(shard.columns.first, shard.columns.count));
  return shard;
}

void require_same_columns(const Shard &shard, const Shard &first) {
  require(shard.columns.count == first.columns.count, "there are ", shard.columns.count,
          " columns, but parts[0] has ", first.columns.count);
  const auto &groups = shard.groups.of_column;
  const auto differs = std::ranges::mismatch(groups, first.groups.of_column).in1;
  require(differs == groups.end(), "column ", differs - groups.begin(),
          " is in another group than in parts[0]; parts whose groups (g_idx) differ cannot share "
          "one weight");
}

void pack_codes(Job &job, const Shard &shard, int64_t first_row, const WeightFormat &format,
                const StoredColumns &stored, void *payload) {
  const ImportedMatrix &matrix = shard.matrix;
  const auto source_column = [&](int64_t stored_column) -> int64_t {
    const int64_t column = format.has_column_map ? stored.column_map[stored_column] : stored_column;
    return column == kPadding ? kPadding : shard.columns.first + column;
  };
  std::vector<int64_t> column_bit(stored.count);
  for (int64_t place = 0; place < stored.count; ++place) {
    const int64_t column = source_column(place);
    column_bit[place] = column == kPadding ? kPadding : matrix.column_bit[column];
  }

  // Start from the shard's first byte, so that a backend need not move the rows before it.
  const auto rows = std::span(matrix.row_bit).subspan(shard.rows.first, shard.rows.count);
  const int64_t skipped_bytes = std::ranges::min(rows) / 8;
  std::vector<int64_t> row_bit(rows.size());
  std::ranges::transform(rows, row_bit.begin(),
                         [&](int64_t bit) { return bit - 8 * skipped_bytes; });

  const CodeSource source{
      .data = matrix.codes + skipped_bytes,
      .data_bytes = (std::ranges::max(row_bit) + std::ranges::max(column_bit)) / 8 + 1,
      .field_bits = matrix.field_bits,
      .first_row = first_row,
      .rows = shard.rows.count,
      .row_bit = row_bit.data(),
      .column_bit = column_bit.data()};
  job.await(source.data);
  if (const auto bad = job.pack_codes(format, source, payload)) {
    CodeSource readable = source;
    readable.data = static_cast<const uint8_t *>(job.on_host(source.data, source.data_bytes));
    fail(QK_INVALID_ARGUMENT, "codes[", shard.rows.first + bad->row, ", ",
         source_column(bad->column), "] is ", readable.code(bad->row, bad->column), ", but ",
         format.bits(), "-bit codes are at most ", (1 << format.bits()) - 1);
  }
}

// Writes a section of the block that is not the backend's, with zeros in its spare bytes.
template <typename Element>
void write_section(Job &job, char *begin, const char *end, std::span<const Element> elements) {
  std::vector<std::byte> bytes(end - begin);
  std::ranges::copy(std::as_bytes(elements), bytes.begin());
  job.copy(begin, bytes.data(), end - begin);
}

}  // namespace

Weights pack_weights(const std::shared_ptr<Backend> &backend, Job &job,
                     const PackRequest &request) {
  std::vector<Shard> shards;
  WeightFormat format;
  for_each_part(request, [&](size_t part) {
    shards.push_back(import_shard(job, request, request.parts[part]));
    require_same_columns(shards.back(), shards.front());
    format.n += shards.back().rows.count;
  });
  require(format.n <= kMaxDimension, "the parts have ", format.n, " rows in all, but n is at most ",
          kMaxDimension);

  const Groups &groups = shards.front().groups;
  const StoredColumns stored = arrange_columns(groups);
  require(stored.count <= kMaxDimension, "the groups, each padded to ", kMinSpan, " columns, make ",
          stored.count, " columns, but k is at most ", kMaxDimension);
  format.k = shards.front().columns.count;
  format.stored_k = stored.count;
  format.codec = shards.front().matrix.codec;
  format.span_columns = stored.span_columns;
  format.has_column_map = !stored.column_map.empty();

  ParameterCollector collector(format.bits(), stored.group_of_span);
  for_each_part(request, [&](size_t part) {
    const Shard &shard = shards[part];
    collector.add_rows(shard.matrix, shard.rows.first, shard.rows.count, shard.groups.original);
  });
  const Parameters parameters = collector.finish(format);

  const BlockHeader header = make_header(*backend, format, groups.count(), groups.regular_size());
  const BlockSections at = block_sections(*backend, format);
  if (request.placement.block != nullptr) {
    require_usable(*backend, request.placement, at.end);
  }
  // Codes are checked as they are packed, so the real block comes afterwards. Bad input then
  // neither spoils the caller's nor frees one of ours, which would wait for the whole device.
  auto *block = static_cast<char *>(job.scratch(at.end));

  job.pack_parameters(format, parameters, block + at.payload);
  int64_t first_row = 0;
  for_each_part(request, [&](size_t part) {
    pack_codes(job, shards[part], first_row, format, stored, block + at.payload);
    first_row += shards[part].rows.count;
  });
  write_section<BlockHeader>(job, block, block + at.payload, {&header, 1});
  write_section<int32_t>(job, block + at.payload + backend->payload_bytes(format),
                         block + at.group_of_span, {});
  write_section<int32_t>(job, block + at.group_of_span, block + at.column_map,
                         stored.group_of_span);
  write_section<int32_t>(job, block + at.column_map, block + at.end, stored.column_map);

  Weights weights(backend, header, request.placement);
  if (!weights.owns_block()) {
    job.await(weights.block());
  }
  job.copy(weights.block(), block, at.end);
  return weights;
}

}  // namespace qk
