#include <cmath>
#include <numeric>

#include "bench/embedding/workload.h"
#include "bench/random.cuh"
#include "bench/timing.h"

namespace qk::bench {
namespace {

constexpr int kBlocks = 4096;
constexpr int kThreads = 256;
constexpr int kGatherRows = 16;  // of a warp

// For each rank, the summed weight of the ranks up to it.
const double *zipf_totals() {
  static const DeviceMemory memory = [] {
    constexpr double kExponent = 1.05;
    std::vector<double> totals(kTableRows);
    double total = 0;
    for (int64_t rank = 0; rank < kTableRows; ++rank) {
      totals[rank] = total += std::pow(static_cast<double>(rank + 1), -kExponent);
    }
    return upload(totals);
  }();
  return static_cast<const double *>(memory.get());
}

__global__ void fill_indices(int64_t *indices, int64_t count, int64_t rows, const double *totals) {
  cuda::for_each_index(count, [&](int64_t i) {
    const double draw = uniform(i, 1) + uniform(i, 2) * 0x1p-24;
    if (totals == nullptr) {
      indices[i] = static_cast<int64_t>(draw * static_cast<double>(rows));
      return;
    }
    int64_t rank = 0;
    for (int64_t step = int64_t{1} << 30; step > 0; step /= 2) {
      rank += rank + step < rows && totals[rank + step - 1] <= draw * totals[rows - 1] ? step : 0;
    }
    constexpr int64_t kLargePrime = 2'654'435'761;  // popular rows are not neighbours
    indices[i] = rank * kLargePrime % rows;
  });
}

__global__ void fill_affines(uint8_t *first, int row_bytes, DType type) {
  cuda::for_each_index(kTableRows, [&](int64_t row) {
    store_float(first + row * row_bytes, type, 0, 0.01F + 0.01F * uniform(row, 3));
    store_float(first + row * row_bytes, type, 1, -uniform(row, 4));
  });
}

__global__ void gather_rows(const uint32_t *table, int words, const int64_t *indices, int64_t count,
                            uint32_t *never) {
  constexpr int kBurst = 9;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int64_t position =
      (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / 32 * kGatherRows + lane;
  const int own_row = lane < kGatherRows && position < count ? indices[position] : -1;
  const float rows_per_word = 1.0F / static_cast<float>(words);
  uint32_t mixed = 0;
  for (int first = 0; first < kGatherRows * words; first += kBurst * 32) {
    uint32_t burst[kBurst];
#pragma unroll
    for (int i = 0; i < kBurst; ++i) {
      const int word = first + i * 32 + lane;
      const int owner = static_cast<int>((static_cast<float>(word) + 0.5F) * rows_per_word);
      const int row = __shfl_sync(~0U, own_row, min(owner, kGatherRows));
      burst[i] = row < 0 ? 0 : table[int64_t{row} * words + (word - owner * words)];
    }
    for (const uint32_t word : burst) {
      mixed ^= word;
    }
  }
  if (mixed == 1 && never != nullptr) {  // or the compiler would drop the loads
    *never = mixed;
  }
}

}  // namespace

Rows::Rows(int bits, int dim)
    : bits(bits),
      dim(dim),
      row_bytes(dim * bits / 8 + (bits == 8 ? 8 : 4)),
      memory(random_array(DType::kUInt8, kTableRows * row_bytes, 0, 256, 0)) {
  fill_affines<<<kBlocks, kThreads>>>(static_cast<uint8_t *>(memory.get()) + dim * bits / 8,
                                      row_bytes, bits == 8 ? DType::kFloat32 : DType::kFloat16);
  check(cudaDeviceSynchronize());
}

Batches::Batches(const std::vector<int64_t> &lengths, int row_bytes, Popularity popularity,
                 int64_t rows)
    : bags_(std::ssize(lengths)),
      index_count_(std::reduce(lengths.begin(), lengths.end())),
      count_(copies_to_rotate(index_count_ * row_bytes)),
      indices_(allocate(count_ * index_count_ * size_of(DType::kInt64))),
      offsets_(nullptr, cudaFree) {
  std::vector<int64_t> offsets(count_ * (bags_ + 1));
  for (int batch = 0; batch < count_; ++batch) {
    std::partial_sum(lengths.begin(), lengths.end(), &offsets[batch * (bags_ + 1) + 1]);
  }
  offsets_ = upload(offsets);
  fill_indices<<<kBlocks, kThreads>>>(static_cast<int64_t *>(indices_.get()), count_ * index_count_,
                                      rows,
                                      popularity == Popularity::kZipf ? zipf_totals() : nullptr);
  check(cudaDeviceSynchronize());
}

void gather(const Rows &rows, const int64_t *indices, int64_t count, cudaStream_t stream) {
  constexpr int kWarps = 4;
  gather_rows<<<ceil_div(count, kWarps * kGatherRows), kWarps * 32, 0, stream>>>(
      static_cast<const uint32_t *>(rows.memory.get()), rows.row_bytes / 4, indices, count,
      nullptr);
}

}  // namespace qk::bench
