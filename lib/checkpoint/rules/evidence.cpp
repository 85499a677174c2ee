#include "lib/checkpoint/rules/evidence.h"

#include <algorithm>
#include <bit>

#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/import/gptq.h"

namespace qk::checkpoint {
namespace {

constexpr int64_t kMaxBits = 8;

void warn_of_group_size(Module &module, const Candidates &schemes, int64_t k, int64_t groups) {
  module.warnings().add("group size", concat(module.name(), " has ", groups, " groups in ", k,
                                             " columns, which no group_size in ", schemes.place(),
                                             " gives; it is read as its tensors say"));
}

bool narrow_by_groups(Candidates &schemes, int64_t k, int64_t groups) {
  return schemes.narrow([&](const Scheme &one) { return makes_groups(one.group_size, k, groups); });
}

// GPTQModel may pad the columns while it quantizes, and keep the scales of the padding.
void require_every_group(const StoredTensor &g_idx, const std::vector<int64_t> &indices,
                         Candidates &schemes, int64_t groups) {
  std::vector<bool> is_used(groups);
  for (size_t column = 0; column < indices.size(); ++column) {
    const int64_t group = indices[column];
    require(group >= 0 && group < groups, g_idx.name, "[", column, "] is ", group,
            ", but the scales have groups from 0 to ", groups - 1);
    is_used[group] = true;
  }
  const auto unused = std::find(is_used.begin(), is_used.end(), false);
  const int64_t used = unused - is_used.begin();
  const bool is_rest_padding = std::find(unused, is_used.end(), true) == is_used.end();
  require(
      used == groups || (is_rest_padding && narrow_by_groups(schemes, std::ssize(indices), used)),
      g_idx.name, " puts no column in group ", used, " of the ", groups,
      " that the scales have, so the two do not belong together");
}

}  // namespace

int settle_bits(Module &module, Candidates &schemes, const StoredTensor &witness,
                const std::function<bool(int64_t)> &fits,
                const std::function<bool(int64_t)> &proves) {
  const auto is_possible = [&](int64_t bits) {
    return bits >= 1 && bits <= kMaxBits && fits(bits);
  };
  int64_t bits = 0;
  if (schemes.narrow([&](const Scheme &one) { return is_possible(one.bits); })) {
    bits = schemes.agreed(&Scheme::bits).value_or(0);
    require(bits != 0, "neither the shapes of ", module.name(), " nor ", schemes.place(),
            " tell how many bits it has");
  } else {
    int possible = 0;
    for (int64_t width = 1; width <= kMaxBits; ++width) {
      if (is_possible(width)) {
        bits = width;
        ++possible;
      }
    }
    const std::string conflict =
        concat(witness.name, " is ", type_and_shape(witness), ", which does not fit the ",
               schemes.any().bits, " bits of ", schemes.place());
    require(possible == 1 && proves(bits), conflict);
    module.warnings().add("bits", concat(conflict, "; it is read with ", bits));
  }
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    fail(QK_UNSUPPORTED, module.name(), " has ", bits, " bits, but qkernels reads only 2, 3, 4, 8");
  }
  return static_cast<int>(bits);
}

bool makes_groups(int64_t group_size, int64_t k, int64_t groups) {
  return group_size == QK_PER_CHANNEL
             ? groups == 1
             : group_size > 0 && ceil_div(k, std::min(group_size, k)) == groups;
}

Grouping settle_runs(Module &module, Candidates &schemes, int64_t k, int64_t groups) {
  if (narrow_by_groups(schemes, k, groups)) {
    const int64_t size =
        groups == 1 ? schemes.any().group_size : schemes.agreed(&Scheme::group_size).value_or(0);
    require(size != 0, "neither the shapes of ", module.name(), " nor ", schemes.place(),
            " tell its group size");
    return {size};
  }
  // Equal groups, unless the next power of two gives as many, with a short last one.
  const int64_t size = k / groups;
  const auto rival = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
  require(groups == 1 || (k % groups == 0 && (rival == size || !makes_groups(rival, k, groups))),
          module.name(), " has ", groups, " groups in ", k, " columns, but the group_size in ",
          schemes.place(), " is ", schemes.any().group_size);
  if (schemes.any().group_size != 0) {
    warn_of_group_size(module, schemes, k, groups);
  }
  return {groups == 1 ? int64_t{QK_PER_CHANNEL} : size};
}

Grouping settle_groups(Module &module, Candidates &schemes, std::string_view role,
                       MinusOne minus_one, int64_t k, int64_t groups) {
  const bool is_stated = narrow_by_groups(schemes, k, groups);
  const auto needs_list = [&] {
    return groups > 1 && schemes.agreed(&Scheme::needs_g_idx).value_or(false);
  };
  if (const StoredTensor *found = module.find(role); found == nullptr || found->bytes == 0) {
    if (!needs_list()) {
      if (found != nullptr) {
        module.leave_out(module.take(role));
      }
      return settle_runs(module, schemes, k, groups);
    }
  }

  const StoredTensor &g_idx = module.take(role, kIndexTypes, {k}, "[k]");
  Grouping grouping{is_stated ? schemes.any().group_size : 0};
  const auto indices = module.integers(g_idx);
  if (!indices) {
    return grouping;
  }
  const bool is_marked =
      minus_one == MinusOne::kMarksPlaceholder && std::ranges::count(*indices, -1) == k;
  const bool is_unfilled = groups > 1 && std::ranges::count(*indices, 0) == k && !needs_list();
  if (is_unfilled) {
    module.warnings().add("unfilled", g_idx.name + " holds only zeros, and is ignored, since " +
                                          schemes.place() + " has no activation order");
  }
  if (is_marked || is_unfilled) {
    module.leave_out(g_idx);
    return settle_runs(module, schemes, k, groups);
  }

  require_every_group(g_idx, *indices, schemes, groups);
  if (!is_stated && schemes.any().group_size != 0) {
    warn_of_group_size(module, schemes, k, groups);
  }
  grouping.has_act_order = !std::ranges::is_sorted(*indices);
  return grouping;
}

std::optional<int> common_zero_point(const Matrix &words, int bits, int64_t n, qk_zero_rule rule) {
  const auto *word = static_cast<const int32_t *>(words.data);
  for (int64_t row = 1; row < words.rows; ++row) {
    for (int64_t column = 0; column < words.columns; ++column) {
      if (word[words.index(row, column)] != word[words.index(0, column)]) {
        return std::nullopt;
      }
    }
  }
  std::vector<uint8_t> zeros(n);
  read_gptq_zero_points(words.slice(0, 1), bits, rule,
                        dense_matrix(zeros.data(), DType::kUInt8, n, 1));
  return std::ranges::count(zeros, zeros[0]) == n ? std::optional<int>(zeros[0]) : std::nullopt;
}

bool settle_symmetry(Module &module, Candidates &schemes, const StoredTensor &zeros, int bits,
                     std::optional<int> common) {
  const int middle = 1 << (bits - 1);
  if (common == middle) {
    return true;
  }
  if (common) {
    // It may be a placeholder that symmetric kernels never read, or the truth.
    require(schemes.agreed(&Scheme::symmetry) != Symmetry::kSymmetric, "every zero point in ",
            zeros.name, " is ", *common, ", but ", schemes.place(),
            " says that the layer is symmetric, which means ", middle);
  } else if (!schemes.narrow(
                 [](const Scheme &one) { return one.symmetry != Symmetry::kSymmetric; })) {
    module.warnings().add("symmetry", "the zero points in " + zeros.name + " vary, though " +
                                          schemes.place() + " says symmetric; they are applied");
  }
  return false;
}

std::string describe(int64_t bits, Grouping grouping, bool is_symmetric) {
  const std::string groups = grouping.size == QK_PER_CHANNEL ? "per channel"
                             : grouping.size == 0            ? "in groups"
                                                  : "in groups of " + std::to_string(grouping.size);
  return std::to_string(bits) + " bits " + groups +
         (is_symmetric ? ", symmetric" : ", with zero points") +
         (grouping.has_act_order ? ", activation order" : "");
}

}  // namespace qk::checkpoint
