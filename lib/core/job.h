// What blocking calls ask of a device. Each method's work is complete when it returns. "Device
// memory" is host memory for the CPU backend.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "lib/core/embedding/row_quantizer.h"
#include "lib/core/formats/e8p_rounding.h"
#include "lib/core/formats/quantize.h"
#include "lib/core/piece.h"

namespace qk {

// Into and out of the backend's own layout. Unpacking gives the rows in the order that callers see.
class Packer {
 public:
  virtual ~Packer() = default;

  // The first (row, stored column) that holds no code, of a source with a byte for each code.
  virtual std::optional<Position> find_bad_code(const WeightFormat &format,
                                                const CodeSource &source) = 0;

  // Writes all of a payload from pieces that cover its rows. It allocates before it writes.
  virtual void pack(const WeightFormat &format, std::span<const Piece> pieces, void *payload) = 0;

  virtual Parameters unpack_parameters(const PackedWeights &weights) = 0;

  // To dense [n, k] bytes in device memory, in the matrix's own order of columns. With a codebook,
  // to dense e8p::Entry [n, k / 8].
  virtual void unpack_codes(const PackedWeights &weights, uint8_t *codes) = 0;
};

// From floats to codes.
class Quantizer {
 public:
  virtual ~Quantizer() = default;

  // The task's weight is in host or device memory, and its results in device memory. Returns the
  // first position for which quantize_group() fails, if any.
  virtual std::optional<Position> quantize(const QuantizeTask &task) = 0;

  // All of the task's arrays are in device memory.
  virtual void round_to_codebook(const e8p::RoundingTask &task) = 0;

  // As quantize(), for the rows of an embedding table. Returns the first that has no encoding.
  virtual std::optional<int64_t> quantize_rows(const RowQuantizeTask &task) = 0;
};

// One call's private queue on a device.
class Job {
 public:
  virtual ~Job() = default;

  virtual Packer &packer() = 0;
  virtual Quantizer &quantizer() = 0;

  // Call before touching the caller's memory: waits for whatever the caller's stream does to it.
  virtual void await(const void *callers_memory) = 0;

  // For the backend's compute calls, which the job's later methods then come after.
  [[nodiscard]] virtual qk_stream stream() const = 0;

  // Device memory that lasts as long as the job.
  virtual void *scratch(int64_t bytes) = 0;

  // Device memory that may last as long as the backend. Giving it up waits for work on the device.
  virtual std::shared_ptr<void> allocate_block(int64_t bytes) = 0;

  // Between host and device memory, in any direction.
  virtual void copy(void *destination, const void *source, int64_t bytes) = 0;

  // The same bytes where the host can read them: in place, or a copy that lasts as long as the job.
  virtual const void *on_host(const void *memory, int64_t bytes) = 0;

  // Copies a dense matrix to one of the same type and shape with any strides, and touches nothing
  // between its elements. Each may be in host or device memory.
  virtual void scatter(const Matrix &destination, const void *dense_source) = 0;

  // Refuses what scatter() would, for a call that must not fail after its first write.
  virtual void require_reachable(const Matrix & /*destination*/) const {}
};

}  // namespace qk
