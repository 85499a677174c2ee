// Packing: import each part, agree on one format, then have the backend write the block.

#include <algorithm>
#include <span>

#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/import/codes.h"
#include "lib/import/importer.h"
#include "lib/ops/weights/grouping.h"
#include "lib/ops/weights/parameters.h"
#include "lib/ops/weights/weights.h"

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

// A code cannot be cut, and a layer's transforms mix all of its rows and all of its columns.
void require_whole_codes(const Shard &shard, size_t parts) {
  const auto &[first, count] = shard.columns;
  require(first % e8p::kColumns == 0 && count % e8p::kColumns == 0, "first_column is ", first,
          " and column_count is ", count, ", but a codebook needs multiples of ", e8p::kColumns);
  const ImportedMatrix &matrix = shard.matrix;
  require(matrix.layer_scales.empty() ||
              (parts == 1 && shard.rows.count == matrix.n && count == matrix.k),
          "the tensors are a whole layer, which can be neither sharded nor stacked; without SU "
          "and SV, its matrix can");
}

Shard import_shard(Job &job, const PackRequest &request, const Part &part) {
  const auto on_host = [&job](Matrix matrix) {
    job.await(matrix.data);
    matrix.data = const_cast<void *>(job.on_host(matrix.data, matrix.extent_bytes()));
    return matrix;
  };
  Shard shard;
  shard.matrix = import_matrix(request.layout,
                               {part.tensors, request.bits, request.group_size, request.zero_rule,
                                request.codebook, request.residual_scale, on_host, request.format});
  require(part.rows.count != 0 || !shard.matrix.needs_row_count,
          "row_count is 0, but this layout pads its rows and cannot tell how many are real");
  shard.rows = resolve(part.rows, shard.matrix.n, "row");
  shard.columns = resolve(part.columns, shard.matrix.k, "column");
  if (!shard.matrix.traits().is_scalar()) {
    require_whole_codes(shard, request.parts.size());
  }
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

// The addresses of a shard's rows or columns, counted from the first word that any of them is in.
// A backend then need not move what lies before the shard.
struct Addresses {
  std::vector<int64_t> bit;
  int64_t skipped_bytes;
};

Addresses addresses_of(const std::vector<int64_t> &all, const Range &range) {
  const auto chosen = std::span(all).subspan(range.first, range.count);
  const int64_t skipped = std::ranges::min(chosen) / kStreamWordBits * kStreamWordBits;
  return {tabulate(range.count, [&](int64_t i) { return chosen[i] - skipped; }), skipped / 8};
}

// Up to the end of the field that starts at `last_bit`, which no other field ends after.
int64_t bytes_through(const ImportedMatrix &matrix, int64_t last_bit) {
  const int64_t end = last_bit + matrix.field_bits;
  const int64_t word_end = round_up(last_bit + 1, kStreamWordBits);
  return ceil_div(end <= word_end ? end : std::max(word_end, end + matrix.word_gap_bits), 8);
}

void pack_codes(Job &job, const Shard &shard, int64_t first_row, const WeightFormat &format,
                const StoredColumns &stored, void *payload) {
  const ImportedMatrix &matrix = shard.matrix;
  const Addresses rows = addresses_of(matrix.row_bit, shard.rows);
  const Addresses columns = addresses_of(matrix.column_bit, shard.columns);
  const auto column_at = [&](int64_t place) -> int64_t {
    return format.has_column_map ? stored.column_map[place] : place;
  };
  const std::vector<int64_t> column_bit = tabulate(stored.count, [&](int64_t place) -> int64_t {
    return column_at(place) == kPadding ? kPadding : columns.bit[column_at(place)];
  });

  const int64_t last_bit = std::ranges::max(rows.bit) + std::ranges::max(columns.bit);
  const CodeSource source{.data = matrix.codes + rows.skipped_bytes + columns.skipped_bytes,
                          .data_bytes = bytes_through(matrix, last_bit),
                          .field_bits = matrix.field_bits,
                          .word_gap_bits = matrix.word_gap_bits,
                          .first_row = first_row,
                          .rows = shard.rows.count,
                          .row_bit = rows.bit.data(),
                          .column_bit = column_bit.data()};
  job.await(source.data);
  if (const auto bad = job.pack_codes(format, source, payload)) {
    CodeSource readable = source;
    readable.data = static_cast<const uint8_t *>(job.on_host(source.data, source.data_bytes));
    fail(QK_INVALID_ARGUMENT, "codes[", shard.rows.first + bad->row, ", ",
         shard.columns.first + column_at(bad->column), "] is ",
         readable.code(bad->row, bad->column), ", but ", format.bits(), "-bit codes are at most ",
         (1 << format.bits()) - 1);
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
    include_planes(format.scales, shards.back().matrix);
  });
  require(format.n <= kMaxDimension, "the parts have ", format.n, " rows in all, but n is at most ",
          kMaxDimension);

  const Groups &groups = shards.front().groups;
  const StoredColumns stored = arrange_columns(groups);
  require(stored.count <= kMaxDimension, "the groups, each padded to ", kMinSpan, " columns, make ",
          stored.count, " columns, but k is at most ", kMaxDimension);
  format.k = shards.front().columns.count;
  format.stored_k = stored.count;
  format.id = shards.front().matrix.format;
  format.scales.span_columns = stored.span_columns;
  for (const Shard &shard : shards) {
    include_super_columns(format.scales, shard.matrix, shard.groups.original, stored.group_of_span);
  }
  format.has_column_map = !stored.column_map.empty();
  const std::vector<float> &layer_scales = shards.front().matrix.layer_scales;
  format.has_transforms = !layer_scales.empty();
  format.residual_scale_bits = bit_cast<uint32_t>(shards.front().matrix.residual_scale);

  ParameterCollector collector(format, stored.group_of_span);
  for (const Shard &shard : shards) {
    collector.add_rows(shard.matrix, shard.rows.first, shard.rows.count, shard.groups.original);
  }

  const BlockHeader header = make_header(*backend, format, groups.count(), groups.regular_size());
  const BlockSections at = block_sections(*backend, format);
  if (request.placement.block != nullptr) {
    require_usable(*backend, request.placement, at.end);
  }
  backend->prepare(format.id, job.stream());
  // Codes are checked as they are packed, so the real block comes afterwards. Bad input then
  // neither spoils the caller's nor frees one of ours, which would wait for the whole device.
  auto *block = static_cast<char *>(job.scratch(at.end));

  job.pack_parameters(format, collector.parameters(), block + at.payload);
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
  write_section<int32_t>(job, block + at.column_map, block + at.layer_scales, stored.column_map);
  write_section<float>(job, block + at.layer_scales, block + at.end, layer_scales);

  Weights weights(backend, header, request.placement);
  if (!weights.owns_block()) {
    job.await(weights.block());
  }
  job.copy(weights.block(), block, at.end);
  return weights;
}

}  // namespace qk
