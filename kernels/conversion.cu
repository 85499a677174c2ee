#include "kernels/conversion.h"
#include "kernels/grid_stride.cuh"
#include "kernels/tile_access.h"

namespace qk::cuda {
namespace {

__global__ void pack(const __grid_constant__ PackArgs args) {
  for_each_index(args.words, [&](int64_t word) {
    pack_word(args.layout, args.stored_k, args.source, args.first_word + word, args.payload,
              [&](int64_t row, int64_t column) {
                atomicMin(args.fault, static_cast<FirstFault>(row * args.stored_k + column));
              });
  });
}

__global__ void unpack(const __grid_constant__ UnpackArgs args) {
  const Matrix &out = args.out;
  for_each_index(out.rows * args.stored_k, [&](int64_t index) {
    const int64_t row = index / args.stored_k;
    const int64_t stored_column = index % args.stored_k;
    const int64_t column =
        args.column_map == nullptr ? stored_column : args.column_map[stored_column];
    if (column == kPadding) {
      return;
    }
    if (out.type == DType::kUInt8) {
      static_cast<uint8_t *>(out.data)[out.index(row, column)] =
          static_cast<uint8_t>(read_code(args.layout, args.payload, row, stored_column));
    } else {
      out.store(row, column, read_weight(args.layout, args.payload, row, stored_column));
    }
  });
}

__global__ void quantize(const __grid_constant__ QuantizeArgs args) {
  const Matrix &scales = args.task.scales;
  for_each_index(scales.rows * scales.columns, [&](int64_t index) {
    const int64_t row = index / scales.columns;
    const int64_t bad_column = quantize_group(args.task, row, index % scales.columns);
    if (bad_column != kQuantized) {
      atomicMin(args.fault, static_cast<FirstFault>(row * args.task.weight.columns + bad_column));
    }
  });
}

__global__ void scatter(const __grid_constant__ ScatterArgs args) {
  for_each_index(args.out.rows * args.out.columns,
                 [&](int64_t index) { args.out.copy_from_dense(args.dense, index); });
}

}  // namespace

Kernel<PackArgs> pack_kernel() { return pack; }
Kernel<UnpackArgs> unpack_kernel() { return unpack; }
Kernel<QuantizeArgs> quantize_kernel() { return quantize; }
Kernel<ScatterArgs> scatter_kernel() { return scatter; }

}  // namespace qk::cuda
