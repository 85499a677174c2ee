// The caller's tensors, and the checks of their types and shapes.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "lib/core/matrix.h"

namespace qk {

// No buffer is this large, and the position of any bit within it still fits in 64 bits.
inline constexpr int64_t kMaxExtentBytes = int64_t{1} << 56;

inline constexpr std::initializer_list<DType> kFloatTypes = {DType::kFloat16, DType::kBFloat16,
                                                             DType::kFloat32};

// Its data is aligned, its dimensions are positive, and its extent is within kMaxExtentBytes.
struct Tensor {
  static constexpr int kMaxRank = 4;
  static constexpr int64_t kAnySize = -1;

  std::string name;
  void *data = nullptr;
  DType type = DType::kNone;
  int rank = 0;
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> strides{};

  void require_type(std::initializer_list<DType> allowed) const;

  // uint8 as this type of one byte, for callers that lack it. Any other tensor stays as it is.
  [[nodiscard]] Tensor bytes_as(DType meant) const;

  // These refuse another shape. `meaning` says where the expected one comes from, as in "[n, k]".
  void require_shape(std::initializer_list<int64_t> expected, std::string_view meaning) const;
  [[nodiscard]] Matrix matrix(int64_t rows, int64_t columns, std::string_view meaning) const;
  [[nodiscard]] Matrix row_vector(int64_t columns, std::string_view meaning) const;
};

class TensorSet {
 public:
  // Refuses a name that is already there.
  void add(Tensor tensor);

  // Refuses any other name: a misspelt optional tensor would silently change the weights.
  void require_names_among(std::initializer_list<std::string_view> names) const;

  [[nodiscard]] const Tensor *find(std::string_view name) const;
  [[nodiscard]] const Tensor &get(std::string_view name) const;
  // For a tensor that writers have several names for.
  [[nodiscard]] const Tensor &get_one_of(std::initializer_list<std::string_view> names) const;

 private:
  std::vector<Tensor> tensors_;
};

// Refuses a matrix to be written if two of its elements may share an address.
void require_distinct_elements(const Matrix &matrix, std::string_view name);

}  // namespace qk
