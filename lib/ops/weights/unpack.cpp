// Unpacking: from a block back to the tensors of the plain layout, of QuIP#'s or of GGUF's.

#include <algorithm>
#include <span>

#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/import/ggml_types.h"
#include "lib/import/gguf.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/weights.h"

namespace qk {
namespace {

// The checked place of one result. Its data is null if the caller did not ask for it.
Matrix destination(const TensorSet &tensors, const char *name, DType type, int64_t rows,
                   int64_t columns, const char *meaning) {
  const Tensor *tensor = tensors.find(name);
  if (tensor == nullptr) {
    return {};
  }
  require(type != DType::kNone, "tensor '", name, "' was asked for, but these weights have none");
  tensor->require_type({type});
  const Matrix matrix =
      rows == 0 ? tensor->row_vector(columns, meaning) : tensor->matrix(rows, columns, meaning);
  require_distinct_elements(matrix, name);
  return matrix;
}

std::span<const int32_t> read_table(Job &job, const Weights &weights, int64_t offset,
                                    int64_t count) {
  const void *table = job.on_host(weights.block() + offset, count * int64_t{sizeof(int32_t)});
  return {static_cast<const int32_t *>(table), static_cast<size_t>(count)};
}

std::vector<int32_t> group_of_column(Job &job, const Weights &weights,
                                     std::span<const int32_t> group_of_span) {
  const WeightFormat &format = weights.packed().format;
  std::span<const int32_t> column_map;
  if (format.has_column_map) {
    column_map = read_table(job, weights, weights.sections().column_map, format.stored_k);
  }
  std::vector<int32_t> groups(format.k);
  for (int64_t place = 0; place < format.stored_k; ++place) {
    const int64_t column = format.has_column_map ? column_map[place] : place;
    if (column != kPadding) {
      require(column >= 0 && column < format.k, "the block is damaged");
      groups[column] =
          group_of_span[format.scales.span_columns == 0 ? 0 : place / format.scales.span_columns];
    }
  }
  return groups;
}

// The spans of a group all hold its value, so it does not matter which is written last.
void write_by_group(Job &job, const Matrix &out, const WeightFormat &format, Plane plane,
                    const std::vector<float> &entries, std::span<const int32_t> group_of_span) {
  const int columns = format.scales.columns_of(plane);
  const int64_t spans = columns == 0 ? format.spans() : columns / format.scales.span_columns;
  std::vector<uint8_t> dense(out.rows * out.columns * size_of(out.type));
  for (int64_t row = 0; row < out.rows; ++row) {
    const float *row_entries = &entries[row * format.entries(plane)];
    for (int64_t span = 0; span < std::ssize(group_of_span); ++span) {
      const int64_t group = plane == kRowFactors ? 0 : group_of_span[span];
      store_entry(dense.data(), out.type, row * out.columns + group, row_entries[span / spans]);
    }
  }
  job.scatter(out, dense.data());
}

// Strided tensors may interleave, so they are taken to overlap only if they begin together.
bool share_memory(const Matrix &a, const Matrix &b) {
  return a.data == b.data || (a.is_dense() && b.is_dense() && extents_meet(a, b));
}

// Checks every result before any is written, and waits for the work that may still be using them.
void prepare_results(const Weights &weights, Job &job, const std::vector<Matrix> &results) {
  if (!weights.owns_block()) {
    job.await(weights.block());
  }
  for (const Matrix &out : results) {
    if (out.data != nullptr) {
      require(!extents_meet(weights.block_range(), out),
              "a tensor to be written overlaps the weights' block");
      for (const Matrix &earlier : std::span(results.data(), &out)) {
        require(!share_memory(out, earlier), "two tensors to be written overlap, at ", out.data);
      }
      job.require_reachable(out);
      job.await(out.data);
    }
  }
}

void write_codes(const Weights &weights, Job &job, const Matrix &out) {
  if (out.data != nullptr) {
    auto *dense = static_cast<uint8_t *>(job.scratch(out.rows * out.columns * size_of(out.type)));
    job.packer().unpack_codes(weights.packed(), dense);
    job.scatter(out, dense);
  }
}

void unpack_quip(const Weights &weights, Job &job, const TensorSet &tensors) {
  const WeightFormat &format = weights.packed().format;
  const DType scale_type = format.has_transforms ? DType::kFloat32 : DType::kNone;
  tensors.require_names_among({"codes", "SU", "SV", "fuse_scales"});
  const Matrix codes = destination(tensors, "codes", DType::kInt32, format.n,
                                   format.k / e8p::kColumns, "[n, k / 8]");
  const Matrix su = destination(tensors, "SU", scale_type, 0, format.k, "[k]");
  const Matrix sv = destination(tensors, "SV", scale_type, 0, format.n, "[n]");
  const Matrix fuse_scales = destination(tensors, "fuse_scales", scale_type, 0, format.n, "[n]");

  prepare_results(weights, job, {codes, su, sv, fuse_scales});
  write_codes(weights, job, codes);
  if (format.has_transforms) {
    const LayerScales scales = weights.layer_scales();
    for (const auto &[out, values] :
         {std::pair(su, scales.su), {sv, scales.sv}, {fuse_scales, scales.fuse_scales}}) {
      if (out.data != nullptr) {
        job.scatter(out, values);
      }
    }
  }
}

void unpack_gguf(const Weights &weights, Job &job, const TensorSet &tensors) {
  const WeightFormat &format = weights.packed().format;
  const ggml::Type &type = ggml::computed_type(format.ggml_type);
  tensors.require_names_among({"weight"});
  const Matrix out = destination(tensors, "weight", DType::kUInt8, format.n,
                                 type.row_bytes(format.k), "[n, bytes of a row]");
  prepare_results(weights, job, {out});
  if (out.data != nullptr) {
    auto *codes = static_cast<uint8_t *>(job.scratch(format.n * format.k));
    job.packer().unpack_codes(weights.packed(), codes);
    const auto *on_host = static_cast<const uint8_t *>(job.on_host(codes, format.n * format.k));
    job.scatter(
        out, export_gguf(format, on_host, job.packer().unpack_parameters(weights.packed())).data());
  }
}

void unpack_plain(const Weights &weights, Job &job, const TensorSet &tensors) {
  const WeightFormat &format = weights.packed().format;
  if (format.scales.is_in_bytes()) {
    tensors.require_names_among({"codes", "scales", "row_factors", "g_idx"});
  } else {
    tensors.require_names_among({"codes", "scales", "zeros", "offsets", "g_idx"});
  }
  const Matrix codes = destination(tensors, "codes", DType::kUInt8, format.n, format.k, "[n, k]");
  const Matrix g_idx = destination(tensors, "g_idx", DType::kInt32, 0, format.k, "[k]");
  std::vector<Matrix> results = {codes, g_idx};
  PerPlane<Matrix> planes;
  for (const Plane plane : kPlanes) {
    planes[plane] = destination(tensors, name_of(plane), format.scales.type_of(plane), format.n,
                                plane == kRowFactors ? 1 : weights.header().groups, "[n, groups]");
    results.push_back(planes[plane]);
  }

  prepare_results(weights, job, results);
  const auto group_of_span =
      read_table(job, weights, weights.sections().group_of_span, format.spans());
  for (const int32_t group : group_of_span) {
    require(group >= 0 && group < weights.header().groups, "the block is damaged");
  }
  const std::vector<int32_t> groups =
      g_idx.data == nullptr ? std::vector<int32_t>() : group_of_column(job, weights, group_of_span);
  write_codes(weights, job, codes);
  if (std::ranges::any_of(planes, &Matrix::data)) {
    const Parameters parameters = job.packer().unpack_parameters(weights.packed());
    for (const Plane plane : kPlanes) {
      if (planes[plane].data != nullptr) {
        write_by_group(job, planes[plane], format, plane, parameters[plane], group_of_span);
      }
    }
  }
  if (g_idx.data != nullptr) {
    job.scatter(g_idx, groups.data());
  }
}

}  // namespace

void unpack_weights(const Weights &weights, Job &job, const TensorSet &tensors) {
  weights.require_current();
  if (weights.packed().format.ggml_type != 0) {
    unpack_gguf(weights, job, tensors);
  } else if (weights.packed().format.traits().is_scalar()) {
    unpack_plain(weights, job, tensors);
  } else {
    unpack_quip(weights, job, tensors);
  }
}

}  // namespace qk
