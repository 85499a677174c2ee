// An importer checks the tensors of one outside layout and says where everything lies in them. It
// copies codes only where tables cannot describe them, and knows nothing of backends.
#pragma once

#include <qkernels.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "lib/core/formats/integer.h"
#include "lib/core/matrix.h"
#include "lib/core/tensor.h"
#include "lib/core/weight_format.h"

namespace qk {

struct ImportRequest {
  const TensorSet &tensors;
  // These five as in qk_pack_args.
  int bits;
  int64_t group_size;
  qk_zero_rule zero_rule;
  qk_codebook codebook;
  double residual_scale;
  // The same matrix where the host can read it, for as long as packing lasts.
  std::function<Matrix(const Matrix &)> on_host;
  std::optional<FormatId> format;  // of plain codes, in place of `bits`
  qk_ggml_type ggml_type = 0;
  int64_t column_multiple = 0;  // every part's columns begin and end at one, or at an edge
  int group_rows = 0;           // as in qk_pack_args
};

struct ImportedMatrix {
  int64_t n = 0;
  int64_t k = 0;
  FormatId format{};
  bool needs_row_count = false;  // the tensors cannot tell real rows from padding

  const char *codes_name = "codes";  // for messages about a byte that is no code

  // As in CodeSource, for every row and column.
  const uint8_t *codes = nullptr;
  int field_bits = 8;
  int64_t word_gap_bits = 0;
  uint32_t flipped_bits = 0;
  int high_bits = 0;
  std::vector<int64_t> row_bit;
  std::vector<int64_t> column_bit;
  std::vector<int64_t> high_column_bit;

  std::vector<int32_t> group_of_column;
  // [n, groups] in host memory. Absent ones have null data.
  Matrix scales;   // finite floats
  Matrix zeros;    // uint8 codes
  Matrix offsets;  // finite floats
  // Likewise, for one-byte scales. A super-scale serves this many groups in a row.
  Matrix super_scales;
  Matrix super_offsets;
  int64_t super_groups = 1;
  Matrix row_factors;          // [n, 1]
  bool is_unsigned = false;    // as in ScaleFormat
  qk_ggml_type ggml_type = 0;  // as in WeightFormat

  float residual_scale = 0;         // of a codebook that has one
  std::vector<float> layer_scales;  // of a whole layer: the floats of LayerScales

  [[nodiscard]] const FormatTraits &traits() const { return traits_of(format); }

  [[nodiscard]] Matrix plane(Plane which) const {
    return PerPlane<Matrix>{
        scales, offsets, zeros, super_scales, super_offsets, row_factors}[which];
  }

  // A dense matrix of zeros that lives as long as this, for what no tensor holds as it is needed.
  Matrix allocate(DType type, int64_t rows, int64_t columns);

 private:
  std::vector<std::shared_ptr<std::vector<std::byte>>> storage_;
};

// Also refuses a request that sets a field which the layout does not have.
ImportedMatrix import_matrix(qk_layout layout, const ImportRequest &request);

ImportedMatrix import_plain(const ImportRequest &request);
ImportedMatrix import_vecquant(const ImportRequest &request);
ImportedMatrix import_gptq(const ImportRequest &request);
ImportedMatrix import_awq(const ImportRequest &request);
ImportedMatrix import_compressed_tensors(const ImportRequest &request);
ImportedMatrix import_tinygemm(const ImportRequest &request);
ImportedMatrix import_allspark(const ImportRequest &request);
ImportedMatrix import_allspark_n32k16(const ImportRequest &request);
ImportedMatrix import_quip(const ImportRequest &request);
ImportedMatrix import_gguf(const ImportRequest &request);
ImportedMatrix import_fp8(const ImportRequest &request);
ImportedMatrix import_int8(const ImportRequest &request);
ImportedMatrix import_mxfp4(const ImportRequest &request);
ImportedMatrix import_nvfp4(const ImportRequest &request);
ImportedMatrix import_bitsandbytes(const ImportRequest &request);

// The columns in a group, at most k. Refuses a size that is neither positive nor QK_PER_CHANNEL.
int64_t columns_per_group(int64_t group_size, int64_t k);

}  // namespace qk
