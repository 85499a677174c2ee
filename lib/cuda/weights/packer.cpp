#include "lib/cuda/weights/packer.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "lib/cuda/kernel_table.h"
#include "lib/cuda/weights/dequantize.h"
#include "lib/cuda/weights/slices.h"

namespace qk::cuda {
namespace {

// Uploads planes as they lie, and has a kernel rearrange them.
class PlaneWriter {
 public:
  PlaneWriter(const Queue &queue, const WeightFormat &format, std::span<const Piece> pieces)
      : queue_(queue), format_(format) {
    int64_t bytes = 0;
    for (const Piece &piece : pieces) {
      for (const PlaneSource &source : piece.planes) {
        bytes = std::max(bytes, source.values.extent_bytes());
      }
    }
    values_ = queue.allocate(bytes);
    columns_ = queue.allocate(format.spans() * int64_t{sizeof(int32_t)});
  }

  void write(const Piece &piece, Plane plane, uint8_t *payload) const {
    PlaneArgs args{.layout = TileLayout(format_),
                   .plane = plane,
                   .source = piece.planes[plane],
                   .first_row = piece.codes.first_row,
                   .row_step = piece.codes.row_step,
                   .rows = piece.codes.rows,
                   .entries = format_.entries(plane),
                   .payload = payload};
    PlaneSource &source = args.source;
    if (source.values.data != nullptr) {
      queue_.copy(values_.get(), source.values.data, source.values.extent_bytes());
      queue_.copy(columns_.get(), source.columns, args.entries * int64_t{sizeof(int32_t)});
      source.values.data = values_.get();
      source.columns = static_cast<const int32_t *>(columns_.get());
    }
    if (args.entries > 0) {
      queue_.launch(plane_kernel(), args, args.rows * args.entries);
    }
  }

 private:
  const Queue &queue_;
  const WeightFormat &format_;
  Pool::Buffer values_;
  Pool::Buffer columns_;
};

// No weight is larger than this times its scale, but for offsets.
double reach_of(const WeightFormat &format) {
  const double largest = format.traits().largest_value;
  return format.traits().has_residual() ? largest + largest / format.residual_scale() : largest;
}

}  // namespace

std::optional<Position> CudaPacker::find_bad_code(const WeightFormat &format,
                                                  const CodeSource &source) {
  Slices slices(queue_, format.stored_k, {&source, 1});
  std::optional<Position> first;
  for (const Slice &slice : slices.all()) {
    const BadCodeArgs args{slices.upload(slice), format.stored_k, format.traits(), nullptr};
    if (auto bad = queue_.run_checking(bad_code_kernel(), args, args.source.rows * format.stored_k,
                                       format.stored_k)) {
      bad->row += slice.rows.first_row - source.first_row;
      if (!first || std::tie(bad->row, bad->column) < std::tie(first->row, first->column)) {
        first = bad;
      }
    }
  }
  return first;
}

void CudaPacker::pack(const WeightFormat &format, std::span<const Piece> pieces, void *payload) {
  const TileLayout layout(format);
  const Kernel<PackArgs> pack_codes = kernels_of(format.id).pack;
  auto *bytes = static_cast<uint8_t *>(payload);
  std::vector<CodeSource> sources(pieces.size());
  std::ranges::transform(pieces, sources.begin(), &Piece::codes);
  Slices slices(queue_, format.stored_k, sources);
  const PlaneWriter planes(queue_, format, pieces);

  check(cudaMemsetAsync(payload, 0, layout.payload_bytes(), queue_.stream()), "clearing a block");
  const float largest_gain = kLargestGain;
  queue_.copy(bytes + layout.common_gain_at(), &largest_gain, sizeof largest_gain);
  for (const Piece &piece : pieces) {
    for (const Plane plane : kPlanes) {
      planes.write(piece, plane, bytes);
    }
  }
  queue_.launch(gain_kernel(), {layout, format.n, format.spans(), reach_of(format), bytes},
                format.n * kWarpSize);
  for (const Slice &slice : slices.all()) {
    const PackArgs args{layout, format.stored_k, slices.upload(slice), bytes};
    queue_.launch(pack_codes, args, args.lanes());
  }
  queue_.finish();
}

Parameters CudaPacker::unpack_parameters(const PackedWeights &weights) {
  const WeightFormat &format = weights.format;
  const TileLayout layout(format);
  const auto *payload = static_cast<const uint8_t *>(weights.payload);
  // `rest` is the payload without its codes: the records of each slab, then all that follows them.
  const int64_t slabs = int64_t{layout.bands} * layout.tiles;
  const int64_t codes_bytes = layout.slab_codes_bytes();
  const int64_t records_bytes = layout.slab_bytes - codes_bytes;
  std::vector<uint8_t> rest(layout.payload_bytes() - slabs * codes_bytes);
  if (records_bytes > 0) {
    check(cudaMemcpy2DAsync(rest.data(), records_bytes, payload + codes_bytes, layout.slab_bytes,
                            records_bytes, slabs, cudaMemcpyDefault, queue_.stream()),
          "copying scales");
  }
  queue_.copy(&rest[slabs * records_bytes], payload + layout.shared_records_at,
              layout.payload_bytes() - layout.shared_records_at);
  queue_.finish();

  Parameters parameters;
  for (const Plane plane : kPlanes) {
    const int64_t entries = format.entries(plane);
    for (int64_t i = 0; i < format.n * entries; ++i) {
      const int64_t bit = layout.entry_bit(plane, format.stored_row(i / entries), i % entries);
      const int64_t codes_before = std::min(bit / 8 / layout.slab_bytes + 1, slabs) * codes_bytes;
      parameters[plane].push_back(layout.load(plane, rest.data(), bit - 8 * codes_before));
    }
  }
  return parameters;
}

void CudaPacker::unpack_codes(const PackedWeights &weights, uint8_t *codes) {
  const WeightFormat &format = weights.format;
  const FormatTraits &traits = format.traits();
  enqueue_dequantize(weights,
                     dense_matrix(codes, traits.is_scalar() ? DType::kUInt8 : DType::kInt32,
                                  format.n, format.k / traits.code_columns),
                     queue_.stream());
  queue_.finish();
}

}  // namespace qk::cuda
