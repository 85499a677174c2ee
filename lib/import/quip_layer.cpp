#include "lib/import/quip_layer.h"

#include <algorithm>
#include <cmath>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

// Ones if the tensor is absent.
std::vector<float> read_factors(const ImportRequest &request, const char *name, int64_t count,
                                const char *meaning) {
  const Tensor *tensor = request.tensors.find(name);
  if (tensor == nullptr) {
    return tabulate(count, [](int64_t) { return 1.0F; });
  }
  const Tensor vector = as_vector(*tensor);
  vector.require_type(kFloatTypes);
  vector.require_shape({count}, meaning);
  const Matrix values = finite_on_host(request, vector).row_vector(count, meaning);
  return tabulate(count, [&](int64_t i) { return values.load(0, i); });
}

// One for each row.
std::vector<float> read_fuse_scales(const ImportRequest &request, int64_t n) {
  const Tensor *sizes_tensor = request.tensors.find("fuse_sizes");
  if (sizes_tensor == nullptr) {
    return read_factors(request, "fuse_scales", n, "given with fuse_sizes, or else [n]");
  }
  const std::vector<int64_t> sizes =
      read_integers(request, *sizes_tensor, Tensor::kAnySize, "[parts]");
  require(request.tensors.find("fuse_scales") != nullptr,
          "tensor 'fuse_scales' is missing, but a layer with fuse_sizes needs it");
  const std::vector<float> scales =
      read_factors(request, "fuse_scales", std::ssize(sizes), "as long as fuse_sizes, [parts]");
  std::vector<float> by_row;
  for (size_t part = 0; part < sizes.size(); ++part) {
    require(sizes[part] >= 1 && sizes[part] <= n - std::ssize(by_row), "fuse_sizes[", part, "] is ",
            sizes[part], ", but the sizes must be positive and add up to n = ", n);
    by_row.insert(by_row.end(), sizes[part], scales[part]);
  }
  require(std::ssize(by_row) == n, "fuse_sizes add up to ", by_row.size(), ", but n is ", n);
  return by_row;
}

}  // namespace

std::vector<float> read_layer_scales(const ImportRequest &request, int64_t n, int64_t k) {
  const TensorSet &tensors = request.tensors;
  if (tensors.find("SU") == nullptr || tensors.find("SV") == nullptr) {
    for (const char *name : {"SU", "SV", "Wscale", "scaleWH", "fuse_scales", "fuse_sizes"}) {
      require(tensors.find(name) == nullptr, "tensor '", tensors.find("SU") ? "SV" : "SU",
              "' is missing, but '", name, "' makes this a whole layer, which needs it");
    }
    return {};
  }
  require_codebook_shape(n, k, true);
  std::vector<float> floats(layer_scale_count(n, k));
  const LayerScales scales(floats.data(), n, k);

  const std::vector<float> su = read_factors(request, "SU", k, "[k]");
  const std::vector<float> divisors = read_factors(request, "scaleWH", k, "[k]");
  for (int64_t column = 0; column < k; ++column) {
    scales.su[column] = su[column] / divisors[column];
    require(std::isfinite(scales.su[column]), "scaleWH[", column, "] is ", divisors[column],
            ", but SU divided by it must be finite");
  }

  const std::vector<float> sv = read_factors(request, "SV", n, "[n]");
  const float scale = read_factors(request, "Wscale", 1, "one number").front();
  std::ranges::copy(read_fuse_scales(request, n), scales.fuse_scales);
  for (int64_t row = 0; row < n; ++row) {
    scales.sv[row] = scale * sv[row];
    scales.outputs[row] = scales.fuse_scales[row] * scales.sv[row];
    require(std::isfinite(scales.outputs[row]), "SV[", row, "] is ", sv[row],
            ", which times Wscale and fuse_scales is too large for float32");
  }
  return floats;
}

Tensor as_vector(Tensor tensor) {
  if (tensor.rank == 0) {
    tensor.rank = 1;
    tensor.shape[0] = 1;
  }
  return tensor;
}

}  // namespace qk
