#include "lib/ops/weights/packing.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <span>

#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/import/codes.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/description.h"
#include "lib/ops/weights/planes.h"
#include "lib/ops/weights/scale_range.h"

namespace qk {
namespace {

// Runs `step`, and says which part it was about if it fails.
template <typename Step>
void for_each_part(size_t parts, Step step) {
  for (size_t part = 0; part < parts; ++part) {
    try {
      step(part);
    } catch (const Error &error) {
      if (parts == 1) {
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
void require_whole_codes(const ImportedMatrix &matrix, const Range &rows, const Range &columns,
                         size_t parts) {
  const auto &[first, count] = columns;
  require(first % e8p::kColumns == 0 && count % e8p::kColumns == 0, "first_column is ", first,
          " and column_count is ", count, ", but a codebook needs multiples of ", e8p::kColumns);
  require(
      matrix.layer_scales.empty() || (parts == 1 && rows.count == matrix.n && count == matrix.k),
      "the tensors are a whole layer, which can be neither sharded nor stacked; without SU "
      "and SV, its matrix can");
}

void require_same_columns(const std::vector<int32_t> &groups, const std::vector<int32_t> &first) {
  require(groups.size() == first.size(), "there are ", groups.size(), " columns, but parts[0] has ",
          first.size());
  const auto differs = std::ranges::mismatch(groups, first).in1;
  require(differs == groups.end(), "column ", differs - groups.begin(),
          " is in another group than in parts[0]; parts whose groups (g_idx) differ cannot share "
          "one weight");
}

// Of a table that may be empty.
std::span<const int64_t> addresses_of(const std::vector<int64_t> &all, const Range &range) {
  return all.empty() ? all : std::span(all).subspan(range.first, range.count);
}

// Up to the end of the field that starts at `last_bit`, which no other field ends after.
int64_t bytes_through(const ImportedMatrix &matrix, int64_t last_bit) {
  const int64_t end = last_bit + matrix.field_bits;
  const int64_t word_end = round_up(last_bit + 1, kStreamWordBits);
  return ceil_div(end <= word_end ? end : std::max(word_end, end + matrix.word_gap_bits), 8);
}

void require_holds(DType declared, DType needed, const char *field) {
  require(needed == DType::kNone || declared == needed ||
              (declared == DType::kFloat32 && is_float(needed)),
          "format->", field, " is ", declared, ", but the tensors need ", needed);
}

// Puts the gate's rows in the even places, and up's in the odd ones.
void interleave(std::vector<Piece> &pieces, int64_t n) {
  if (pieces.size() == 1) {
    const Piece both = pieces.front();
    pieces = {both.slice(0, n / 2), both.slice(n / 2, n / 2)};
  }
  for (Piece &piece : pieces) {
    piece.codes.first_row = stored_gated_row(piece.codes.first_row, n);
    piece.codes.row_step = 2;
  }
}

template <typename Element>
void put(std::vector<char> &bytes, int64_t at, const std::vector<Element> &elements) {
  std::ranges::copy(std::as_bytes(std::span(elements)),
                    reinterpret_cast<std::byte *>(bytes.data() + at));
}

}  // namespace

Packing::Packing(Backend &backend, Job &job, const PackRequest &request)
    : backend_(backend), job_(job) {
  int64_t column_multiple = 0;
  for (const Part &part : request.parts) {
    for (const int64_t edge : {part.columns.first, part.columns.count}) {
      column_multiple = std::gcd(column_multiple, std::max<int64_t>(edge, 0));
    }
  }
  ScaleRange range;
  for_each_part(request.parts.size(), [&](size_t part) {
    const Shard &shard =
        shards_.emplace_back(import_shard(request, request.parts[part], column_multiple));
    require_same_columns(shard.groups.of_column, shards_.front().groups.of_column);
    require(shard.matrix.format == shards_.front().matrix.format, "the codes are ",
            shard.matrix.traits().name, ", but those of parts[0] are ",
            shards_.front().matrix.traits().name);
    format_.n += shard.rows.count;
    include_planes(format_.scales, shard.matrix);
    range.include(shard.matrix, shard.rows.first, shard.rows.count, shard.groups.original);
  });
  require(format_.n <= kMaxDimension, "the parts have ", format_.n,
          " rows in all, but n is at most ", kMaxDimension);

  const Shard &first = shards_.front();
  stored_ = arrange_columns(first.groups);
  require(stored_.count <= kMaxDimension, "the groups, each padded to ", kMinSpan,
          " columns, make ", stored_.count, " columns, but k is at most ", kMaxDimension);
  groups_ = first.groups.count();
  group_size_ = first.groups.regular_size();
  format_.k = first.columns.count;
  format_.stored_k = stored_.count;
  format_.id = first.matrix.format;
  format_.ggml_type = static_cast<uint8_t>(first.matrix.ggml_type);
  format_.scales.span_columns = stored_.span_columns;
  format_.has_column_map = !stored_.column_map.empty();
  format_.has_wide_scales = range.is_wide();
  format_.has_transforms = !first.matrix.layer_scales.empty();
  format_.residual_scale_bits = bit_cast<uint32_t>(first.matrix.residual_scale);
  locate_codes();
  if (request.gated) {
    make_gated(request.interleaved);
  }
  sharing_ = find_sharing();
  format_.has_block_scales = sharing_ == Sharing::kBlocks;
}

// By their values, so that unpacked weights, which have scales for each row, keep their blocks.
Packing::Sharing Packing::find_sharing() const {
  if (!format_.traits().byte_x.scale_modes.general || format_.scales.span_columns != kMaxSpan) {
    return Sharing::kNone;
  }
  std::vector<float> scales(groups_);
  std::vector<std::vector<float>> of_block(2 * ceil_div(format_.n, kBlockScaleRows));
  for (const Shard &shard : shards_) {
    for (int64_t row = 0; row < shard.rows.count; ++row) {
      std::ranges::transform(shard.groups.original, scales.begin(), [&](int32_t group) {
        return shard.matrix.scales.load(shard.rows.first + row, group);
      });
      const int64_t given = shard.codes.first_row + row;
      const int64_t stored = interleaves_ ? stored_gated_row(given, format_.n) : given;
      std::vector<float> &first = of_block[stored / kBlockScaleRows * 2 + stored % 2];
      if (first.empty()) {
        first = scales;
      } else if (first != scales) {
        return Sharing::kNone;
      }
    }
  }
  const auto is_last = [&](float scale) { return scale == scales.back(); };
  return std::ranges::all_of(of_block | std::views::join, is_last) ? Sharing::kAll
                                                                   : Sharing::kBlocks;
}

void Packing::make_gated(bool interleaved) {
  const auto begins_up = [&](const Shard &shard) { return 2 * shard.codes.first_row == format_.n; };
  require(interleaved || shards_.size() == 1 || std::ranges::any_of(shards_, begins_up),
          "the parts have ", format_.n, " rows, of which parts[0] has ", shards_.front().rows.count,
          ", but gated weights need as many in the gate's parts as in up's");
  require_gatable(format_.n, format_.has_transforms);
  format_.is_gated = true;
  interleaves_ = !interleaved;
}

Packing::Shard Packing::import_shard(const PackRequest &request, const Part &part,
                                     int64_t column_multiple) const {
  const auto on_host = [this](Matrix matrix) {
    job_.await(matrix.data);
    matrix.data = const_cast<void *>(job_.on_host(matrix.data, matrix.extent_bytes()));
    return matrix;
  };
  Shard shard;
  shard.matrix = import_matrix(request.layout,
                               {part.tensors, request.bits, request.group_size, request.zero_rule,
                                request.codebook, request.residual_scale, on_host, request.format,
                                request.ggml_type, column_multiple, request.group_rows});
  require(part.rows.count != 0 || !shard.matrix.needs_row_count,
          "row_count is 0, but this layout pads its rows and cannot tell how many are real");
  shard.rows = resolve(part.rows, shard.matrix.n, "row");
  shard.columns = resolve(part.columns, shard.matrix.k, "column");
  if (!shard.matrix.traits().is_scalar()) {
    require_whole_codes(shard.matrix, shard.rows, shard.columns, request.parts.size());
  }
  shard.groups = renumber_groups(
      std::span(shard.matrix.group_of_column).subspan(shard.columns.first, shard.columns.count));
  return shard;
}

void Packing::locate_codes() {
  int64_t first_row = 0;
  for (Shard &shard : shards_) {
    locate_codes(shard, first_row);
    first_row += shard.rows.count;
  }
}

void Packing::locate_codes(Shard &shard, int64_t first_row) const {
  const ImportedMatrix &matrix = shard.matrix;
  const auto rows = addresses_of(matrix.row_bit, shard.rows);
  const auto low = addresses_of(matrix.column_bit, shard.columns);
  const auto high = addresses_of(matrix.high_column_bit, shard.columns);
  const auto [first_row_bit, last_row_bit] = std::ranges::minmax(rows);
  const auto [first_low, last_low] = std::ranges::minmax(low);
  const auto [first_high, last_high] = std::ranges::minmax(high.empty() ? low : high);

  // Counted from the shard's first word, so that a backend need not move what lies before it.
  const int64_t row_origin = first_row_bit / kStreamWordBits * kStreamWordBits;
  const int64_t origin = std::min(first_low, first_high) / kStreamWordBits * kStreamWordBits;
  const auto stored = [&](std::span<const int64_t> columns) {
    return tabulate(columns.empty() ? 0 : stored_.count, [&](int64_t place) -> int64_t {
      return column_at(place) == kPadding ? kPadding : columns[column_at(place)] - origin;
    });
  };
  shard.row_bit = tabulate(shard.rows.count, [&](int64_t row) { return rows[row] - row_origin; });
  shard.column_bit = stored(low);
  shard.high_column_bit = stored(high);
  const int64_t last_row = last_row_bit - row_origin - origin;
  shard.codes = {.data = matrix.codes + (row_origin + origin) / 8,
                 .data_bytes = std::max(bytes_through(matrix, last_row + last_low),
                                        (last_row + last_high) / 8 + 1),
                 .field_bits = matrix.field_bits,
                 .word_gap_bits = matrix.word_gap_bits,
                 .flipped_bits = matrix.flipped_bits,
                 .high_bits = matrix.high_bits,
                 .first_row = first_row,
                 .rows = shard.rows.count,
                 .row_bit = shard.row_bit.data(),
                 .column_bit = shard.column_bit.data(),
                 .high_column_bit = high.empty() ? nullptr : shard.high_column_bit.data()};
}

BlockHeader Packing::header() const { return make_header(backend_, format_, groups_, group_size_); }

void Packing::pad_to(const BlockHeader &wanted) {
  const WeightFormat &format = wanted.format;
  if (wanted.group_size != 0 || !format.has_column_map || format.k != format_.k ||
      format.id != format_.id || format_.ggml_type != 0 || header() == wanted) {
    return;
  }
  require(groups_ <= wanted.groups && stored_.count <= format.stored_k &&
              stored_.span_columns % format.scales.span_columns == 0,
          "the groups of this activation order (g_idx) do not fit the layer's format; take that ",
          "from qk_plan_experts on all the experts");
  stored_ = pad_columns(stored_, format.stored_k, format.scales.span_columns);
  groups_ = wanted.groups;
  group_size_ = 0;
  format_.stored_k = stored_.count;
  format_.scales.span_columns = stored_.span_columns;
  format_.has_column_map = true;
  locate_codes();
}

void Packing::widen_to(const qk_weights_format &declared) {
  const BlockHeader wanted_header = described_header(backend_, declared);
  require(
      wanted_header.format.has_wide_scales || !format_.has_wide_scales,
      "the tensors' scales lie much further apart than those that format was made for; take it ",
      "from qk_plan_pack on these");
  require(sharing_ != Sharing::kNone || !wanted_header.format.has_block_scales,
          "the tensors' scales differ from row to row, but format was made for scales in blocks; ",
          "take it from qk_plan_pack on these, or from qk_plan_experts on all the experts");
  format_.has_wide_scales = wanted_header.format.has_wide_scales;
  format_.has_block_scales = wanted_header.format.has_block_scales;
  const qk_weights_format wanted = describe_format(wanted_header);
  const qk_weights_format found = describe_format(header());
  const auto require_same = [&](auto field, const char *name) {
    require(wanted.*field == found.*field, "format->", name, " is ", declared.*field,
            ", but the tensors have ", found.*field);
  };
  require(wanted.flags == found.flags, "format is of weights that are ",
          format_.is_gated ? "not gated, but these are" : "gated, but these are not");
  require_same(&qk_weights_format::ggml_type, "ggml_type");
  require_same(&qk_weights_format::codebook, "codebook");
  require_same(&qk_weights_format::code_type, "code_type");
  require_same(&qk_weights_format::bits, "bits");
  require_same(&qk_weights_format::n, "n");
  require_same(&qk_weights_format::k, "k");
  require_same(&qk_weights_format::group_size, "group_size");
  require_same(&qk_weights_format::groups, "groups");
  require_same(&qk_weights_format::arrangement, "arrangement");
  require_same(&qk_weights_format::has_transforms, "has_transforms");
  require_same(&qk_weights_format::residual_scale, "residual_scale");
  require_holds(DType{wanted.scale_type}, DType{found.scale_type}, "scale_type");
  require_holds(DType{wanted.zero_type}, DType{found.zero_type}, "zero_type");
  require_holds(DType{wanted.offset_type}, DType{found.offset_type}, "offset_type");
  require(wanted.has_row_factors >= found.has_row_factors,
          "format->has_row_factors is 0, but the tensors have some");
  if (wanted.codebook == 0) {
    format_.scales.has_row_factors = wanted.has_row_factors != 0;
    format_.scales.type = DType{wanted.scale_type};
    format_.scales.has_zeros = wanted.zero_type != 0;
    format_.scales.offset_type = DType{wanted.offset_type};
  }
}

void Packing::check_codes() const {
  for_each_part(shards_.size(), [this](size_t part) { check_codes(shards_[part]); });
}

void Packing::check_codes(const Shard &shard) const {
  job_.await(shard.codes.data);
  const FormatTraits &traits = format_.traits();
  if (!traits.is_scalar() ||
      (shard.codes.field_bits + shard.codes.high_bits <= traits.bits && !traits.has_nans)) {
    return;
  }
  if (const auto bad = job_.packer().find_bad_code(format_, shard.codes)) {
    const int64_t bit = shard.row_bit[bad->row] + shard.column_bit[bad->column];
    const int code = *static_cast<const uint8_t *>(job_.on_host(shard.codes.data + bit / 8, 1));
    fail(QK_INVALID_ARGUMENT, shard.matrix.codes_name, "[", shard.rows.first + bad->row, ", ",
         shard.columns.first + column_at(bad->column), "] is ", code,
         traits.has_nans
             ? concat(", which is a NaN in ", traits.name)
             : concat(", but ", traits.bits, "-bit codes are at most ", (1 << traits.bits) - 1));
  }
}

void Packing::write(char *block) const {
  std::vector<Piece> pieces;
  std::vector<std::vector<int32_t>> columns;
  for (const Shard &shard : shards_) {
    Piece &piece = pieces.emplace_back(Piece{shard.codes, {}});
    for (const Plane plane : kPlanes) {
      columns.push_back(source_columns(format_, plane, shard.matrix, shard.groups.original,
                                       stored_.group_of_span));
      piece.planes[plane] = {shard.matrix.plane(plane).slice(shard.rows.first, shard.rows.count),
                             columns.back().data(), absent_entry(format_.traits(), plane)};
    }
  }
  if (interleaves_) {
    interleave(pieces, format_.n);
  }

  // What lies before and after the backend's payload, with zeros in its spare bytes.
  const BlockSections at = block_sections(backend_, format_);
  const int64_t payload_end = at.payload + backend_.products().payload_bytes(format_);
  std::vector<char> before(at.payload);
  std::vector<char> after(at.end - payload_end);
  put(before, 0, std::vector{header()});
  put(after, at.group_of_span - payload_end, stored_.group_of_span);
  put(after, at.column_map - payload_end, stored_.column_map);
  put(after, at.layer_scales - payload_end, shards_.front().matrix.layer_scales);

  job_.packer().pack(format_, pieces, block + at.payload);
  job_.copy(block, before.data(), std::ssize(before));
  job_.copy(block + payload_end, after.data(), std::ssize(after));
}

bool Packing::reads(const Matrix &memory) const {
  return std::ranges::any_of(shards_, [&](const Shard &shard) {
    const auto meets = [&](Plane plane) { return extents_meet(memory, shard.matrix.plane(plane)); };
    return extents_meet(memory, byte_range(shard.codes.data, shard.codes.data_bytes)) ||
           std::ranges::any_of(kPlanes, meets);
  });
}

namespace {

Packing settle(Backend &backend, Job &job, const PackRequest &request) {
  Packing packing(backend, job, request);
  if (request.declared) {
    packing.widen_to(*request.declared);
  }
  return packing;
}

}  // namespace

BlockHeader plan_packing(Backend &backend, Job &job, const PackRequest &request) {
  return settle(backend, job, request).header();
}

Weights pack_weights(const std::shared_ptr<Backend> &backend, Job &job,
                     const PackRequest &request) {
  const Packing packing = settle(*backend, job, request);
  const BlockHeader header = packing.header();
  const int64_t bytes = block_sections(*backend, header.format).end;
  const Placement &placement = request.placement;
  if (placement.block != nullptr) {
    require_usable(*backend, placement, bytes);
  }
  backend->products().prepare(header.format.id, job.stream());
  // Before there is a block of ours, since freeing it would wait for the whole device.
  packing.check_codes();

  Weights weights(backend, header, placement,
                  placement.block == nullptr ? job.allocate_block(bytes) : nullptr);
  if (!weights.owns_block()) {
    job.await(weights.block());
    Claim::before_packing(weights.block(), bytes, [&](int64_t offset, const BlockHeader &claimed) {
      return offset == 0 && claimed == header;
    });
  }
  if (packing.reads(weights.block_range())) {
    auto *apart = static_cast<char *>(job.scratch(bytes));
    packing.write(apart);
    job.copy(weights.block(), apart, bytes);
  } else {
    packing.write(weights.block());
  }
  return weights;
}

}  // namespace qk
