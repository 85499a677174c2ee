// Matrices in every layout. Any bits are codes, so this needs only their types and shapes.
#pragma once

#include <vector>

#include "tests/fuzz/arena.h"

namespace qk::fuzz {

// What the parts of one call share.
struct Scheme {
  qk_pack_args args;  // without its parts
  int bits;
  int64_t k;
  int64_t groups;
  std::vector<int64_t> g_idx;  // empty: groups are consecutive
  bool is_whole_layer;
  bool takes_bias;
};

struct StoredMatrix {
  int64_t n;
  std::vector<qk_tensor> tensors;
};

Scheme choose_scheme(Choices &choices);
StoredMatrix choose_matrix(Arena &arena, const Scheme &scheme);

// All of its rows and columns.
qk_part whole_part(Arena &arena, const StoredMatrix &matrix);

// Of any layout, with nothing spoilt.
test::OwnedWeights choose_weights(Arena &arena);

}  // namespace qk::fuzz
