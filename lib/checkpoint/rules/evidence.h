// What the tensors of integer layers tell, held against what their config says. Where the two
// disagree, the tensors win, with a warning, if they leave no doubt. Otherwise the layer is
// refused.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lib/checkpoint/module.h"
#include "lib/checkpoint/schemes.h"

namespace qk::checkpoint {

// `fits` says whether the shapes allow a width, and `proves` whether they leave no doubt of it.
// `witness` is the tensor that a message names.
int settle_bits(Module &module, Candidates &schemes, const StoredTensor &witness,
                const std::function<bool(int64_t bits)> &fits,
                const std::function<bool(int64_t bits)> &proves);

bool makes_groups(int64_t group_size, int64_t k, int64_t groups);

struct Grouping {
  int64_t size = 0;  // as in qk_pack_args
  bool has_act_order = false;
};

// For groups that lie in runs.
Grouping settle_runs(Module &module, Candidates &schemes, int64_t k, int64_t groups);

// For a layout that may list each column's group, in the tensor `role`, which this takes.
enum class MinusOne : uint8_t { kIsRefused, kMarksPlaceholder };
Grouping settle_groups(Module &module, Candidates &schemes, std::string_view role,
                       MinusOne minus_one, int64_t k, int64_t groups);

// The zero point that all share, if there is one. Each row of `words` is a stream of n fields.
std::optional<int> common_zero_point(const Matrix &words, int bits, int64_t n, qk_zero_rule rule);

// Checks stored zero points against the config, and returns whether they are symmetric.
bool settle_symmetry(Module &module, Candidates &schemes, const StoredTensor &zeros, int bits,
                     std::optional<int> common);

// As in "4 bits in groups of 128, symmetric".
std::string describe(int64_t bits, Grouping grouping, bool is_symmetric);

}  // namespace qk::checkpoint
