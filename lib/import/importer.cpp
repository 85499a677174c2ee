#include "lib/import/importer.h"

#include <algorithm>
#include <array>

#include "lib/core/error.h"

namespace qk {
namespace {

struct Importer {
  qk_layout layout;
  ImportedMatrix (*import)(const ImportRequest &);
};

constexpr std::array kImporters = {
    Importer{QK_LAYOUT_PLAIN, import_plain},
    Importer{QK_LAYOUT_VECQUANT, import_vecquant},
    Importer{QK_LAYOUT_GPTQ, import_gptq},
    Importer{QK_LAYOUT_AWQ, import_awq},
    Importer{QK_LAYOUT_COMPRESSED_TENSORS, import_compressed_tensors},
    Importer{QK_LAYOUT_TINYGEMM, import_tinygemm},
    Importer{QK_LAYOUT_ALLSPARK, import_allspark},
    Importer{QK_LAYOUT_ALLSPARK_N32K16, import_allspark_n32k16},
    Importer{QK_LAYOUT_QUIP, import_quip},
    Importer{QK_LAYOUT_GGUF, import_gguf},
    Importer{QK_LAYOUT_FP8, import_fp8},
    Importer{QK_LAYOUT_INT8, import_int8},
    Importer{QK_LAYOUT_MXFP4, import_mxfp4},
    Importer{QK_LAYOUT_NVFP4, import_nvfp4},
    Importer{QK_LAYOUT_BITSANDBYTES, import_bitsandbytes},
};

}  // namespace

Matrix ImportedMatrix::allocate(DType type, int64_t rows, int64_t columns) {
  storage_.push_back(std::make_shared<std::vector<std::byte>>(rows * columns * size_of(type)));
  return dense_matrix(storage_.back()->data(), type, rows, columns);
}

ImportedMatrix import_matrix(qk_layout layout, const ImportRequest &request) {
  const auto *importer = std::ranges::find(kImporters, layout, &Importer::layout);
  require(importer != kImporters.end(), "layout is ", layout, ", but must be a QK_LAYOUT_* value");
  require(request.zero_rule == 0 || layout == QK_LAYOUT_GPTQ, "zero_rule is ", request.zero_rule,
          ", but only the GPTQ layout has one");
  require(request.codebook == 0 || layout == QK_LAYOUT_QUIP, "codebook is ", request.codebook,
          ", but only the QuIP# layout has one");
  require(request.residual_scale == 0 || layout == QK_LAYOUT_QUIP, "residual_scale is ",
          request.residual_scale, ", but only the QuIP# layout has one");
  require(request.ggml_type == 0 || layout == QK_LAYOUT_GGUF, "ggml_type is ", request.ggml_type,
          ", but only the GGUF layout has one");
  require(!request.format || layout == QK_LAYOUT_PLAIN,
          "code_type is set, but only the plain layout has one");
  require(request.group_rows == 0 || layout == QK_LAYOUT_FP8 || layout == QK_LAYOUT_INT8,
          "group_rows is ", request.group_rows, ", but only the FP8 and int8 layouts have blocks");
  return importer->import(request);
}

int64_t columns_per_group(int64_t group_size, int64_t k) {
  require(group_size > 0 || group_size == QK_PER_CHANNEL, "group_size is ", group_size,
          ", but must be positive, or QK_PER_CHANNEL (-1) for one group a row");
  return group_size == QK_PER_CHANNEL ? k : std::min(group_size, k);
}

}  // namespace qk
