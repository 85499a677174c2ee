#include "lib/cpu/cpu_job.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <vector>

#include "lib/cpu/host_memory.h"
#include "lib/cpu/on_threads.h"
#include "lib/cpu/packing.h"
#include "lib/cpu/row_loop.h"
#include "lib/cpu/unpacking.h"

namespace qk::cpu {
namespace {

// Touching a fresh block in small pages takes longer than packing it.
void prefer_huge_pages(void *memory, int64_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  size_t rest = bytes;
  if (std::align(kHugePage, kHugePage, memory, rest) != nullptr) {
    madvise(memory, rest - rest % kHugePage, MADV_HUGEPAGE);
  }
}

struct CpuPacker final : OnThreads<Packer> {
  using OnThreads::OnThreads;

  std::optional<Position> find_bad_code(const WeightFormat &format,
                                        const CodeSource &source) override {
    return cpu::find_bad_code(pool_, format, source);
  }

  void pack(const WeightFormat &format, std::span<const Piece> pieces, void *payload) override {
    cpu::pack(pool_, kernels_.of_format(format.id), pieces, Strips(format, payload));
  }

  Parameters unpack_parameters(const PackedWeights &weights) override {
    return cpu::unpack_parameters(pool_, weights);
  }

  void unpack_codes(const PackedWeights &weights, uint8_t *codes) override {
    cpu::unpack_codes(pool_, kernels_.of_format(weights.format.id), weights, codes);
  }
};

struct CpuQuantizer final : OnThreads<Quantizer> {
  using OnThreads::OnThreads;

  std::optional<Position> quantize(const QuantizeTask &task) override {
    const FormatKernels &kernels = kernels_.of_format(task.format);
    const auto quantize_row = [&](int64_t row) -> std::optional<int64_t> {
      for (int64_t group = 0; group < task.scales.columns; ++group) {
        const int64_t column = kernels.quantize_group(task, row, group);
        if (column != kQuantized) {
          return column;
        }
      }
      return std::nullopt;
    };
    return try_each_row(pool_, task.weight.rows, task.weight.columns, quantize_row);
  }

  void round_to_codebook(const e8p::RoundingTask &task) override {
    constexpr int64_t kCost = 64;  // of a run, in elements of other loops
    for_each_row(pool_, task.count, kCost, [&](int64_t run) { task.round(e8p::kTables, run); });
  }

  std::optional<int64_t> quantize_rows(const RowQuantizeTask &task) override {
    const auto bad = try_each_row(pool_, task.weight.rows, task.weight.columns, [&](int64_t row) {
      const RowQuantizer quantizer(task, row, task.range(row, 0, 1));
      quantizer.write(0, 1);
      return quantizer.fits() ? std::nullopt : std::optional<int64_t>(0);
    });
    return bad ? std::optional(bad->row) : std::nullopt;
  }
};

class CpuJob final : public Job {
 public:
  CpuJob(ThreadPool &pool, const KernelSet &kernels)
      : pool_(pool), packer_(pool, kernels), quantizer_(pool, kernels) {}

  Packer &packer() override { return packer_; }
  Quantizer &quantizer() override { return quantizer_; }

  void await(const void * /*callers_memory*/) override {}

  [[nodiscard]] qk_stream stream() const override { return nullptr; }

  void *scratch(int64_t bytes) override {
    return scratch_.emplace_back(allocate_host(bytes)).get();
  }

  std::shared_ptr<void> allocate_block(int64_t bytes) override {
    HostMemory block = allocate_host(bytes);
    prefer_huge_pages(block.get(), bytes);
    return block;
  }

  void copy(void *destination, const void *source, int64_t bytes) override {
    copy_host(destination, source, bytes);
  }

  const void *on_host(const void *memory, int64_t /*bytes*/) override { return memory; }

  void scatter(const Matrix &destination, const void *dense_source) override {
    const int64_t element = size_of(destination.type);
    const int64_t run = destination.column_stride == 1 ? destination.columns : 1;
    auto *to = static_cast<std::byte *>(destination.data);
    const auto *from = static_cast<const std::byte *>(dense_source);
    for_each_row(pool_, destination.rows, destination.columns, [&](int64_t row) {
      for (int64_t column = 0; column < destination.columns; column += run) {
        std::memcpy(to + destination.index(row, column) * element,
                    from + (row * destination.columns + column) * element, run * element);
      }
    });
  }

 private:
  ThreadPool &pool_;
  CpuPacker packer_;
  CpuQuantizer quantizer_;
  std::vector<HostMemory> scratch_;
};

}  // namespace

std::unique_ptr<Job> make_job(ThreadPool &pool, const KernelSet &kernels) {
  return std::make_unique<CpuJob>(pool, kernels);
}

}  // namespace qk::cpu
