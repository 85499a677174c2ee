// The nearest codeword of e8p.h, found without trying all 65,536.
//
// Less its shift of 1/4 either way, a codeword is a shape with any signs that make its sum even.
// The best signs for a shape are the target's own; if their sum is odd, one coordinate must take
// the wrong sign, and the cheapest does. The first 227 shapes are all the orderings of seven
// patterns, and the best ordering is that of the target's magnitudes. That leaves 36 candidates for
// each shift.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/formats/e8p.h"

namespace qk::e8p {

struct Vector {
  float at[kColumns];
};

namespace rounding {

inline constexpr int kOrderedShapes = 227;
inline constexpr uint32_t kOnes = 0x11111111;

QK_HOST_DEVICE int halves_of(uint32_t word, int coordinate) { return nibble(word, coordinate) - 8; }

// The word must be in the table.
QK_HOST_DEVICE uint32_t index_of(const uint32_t (&table)[256], uint32_t word) {
  uint32_t index = 0;
  for (uint32_t i = 0; i < 256; ++i) {  // with no early exit, so that it vectorizes
    index |= table[i] == word ? i : 0;
  }
  return index;
}

// A target's magnitudes, and its coordinates from the largest to the smallest.
struct Magnitudes {
  float of[kColumns];
  int descending[kColumns] = {};
  int negatives = 0;

  QK_HOST_DEVICE explicit Magnitudes(const Vector &target) {
    // As integers, which are in a strict order whatever the floats are.
    int32_t keys[kColumns];
    for (int e = 0; e < kColumns; ++e) {
      of[e] = fabsf(target.at[e]);
      keys[e] = bit_cast<int32_t>(of[e]);
      negatives += target.at[e] < 0 ? 1 : 0;
    }
    for (int e = 0; e < kColumns; ++e) {
      int rank = 0;
      for (int other = 0; other < kColumns; ++other) {
        rank += keys[other] - (other < e ? 0 : 1) >= keys[e] ? 1 : 0;
      }
      descending[rank] = e;
    }
  }

  [[nodiscard]] QK_HOST_DEVICE float largest(int rank) const { return of[descending[rank]]; }
};

// A shape with no coordinate negative. `cost` is its squared distance, less the target's own square
// and a part that is the same for all shapes.
struct Candidate {
  float cost = INFINITY;
  uint32_t shape = definition::kOrigin + kOnes;
  int wrong_sign = -1;  // a coordinate, if any
};

// The sum is even with all coordinates 1/2. Each 3/2 changes that, as each minus sign does.
QK_HOST_DEVICE Candidate pattern(const Magnitudes &target, int threes, bool five) {
  Candidate candidate{0};
  const int first_three = five ? 1 : 0;
  if (five) {
    candidate.cost += 6 - 4 * target.largest(0);
    candidate.shape = moved(candidate.shape, target.descending[0], 4);
  }
  for (int rank = first_three; rank < first_three + threes; ++rank) {
    candidate.cost += 2 - 2 * target.largest(rank);
    candidate.shape = moved(candidate.shape, target.descending[rank], 2);
  }
  if ((target.negatives + threes) % 2 != 0) {
    candidate.cost += 2 * target.largest(kColumns - 1);
    candidate.wrong_sign = target.descending[kColumns - 1];
  }
  return candidate;
}

// For one of the last shapes, which have five coordinates of 3/2.
QK_HOST_DEVICE Candidate listed_shape(const Magnitudes &target, uint32_t shape) {
  Candidate candidate{0};
  float cheapest_flip = INFINITY;
  for (int e = 0; e < kColumns; ++e) {
    const int halves = abs(halves_of(shape, e));
    const float product = static_cast<float>(halves) * target.of[e];
    candidate.cost += static_cast<float>(halves - 1) + target.of[e] - product;
    candidate.shape = moved(candidate.shape, e, halves - 1);
    candidate.wrong_sign = product < cheapest_flip ? e : candidate.wrong_sign;
    cheapest_flip = product < cheapest_flip ? product : cheapest_flip;
  }
  if (target.negatives % 2 == 0) {
    candidate.cost += 2 * cheapest_flip;
  } else {
    candidate.wrong_sign = -1;
  }
  return candidate;
}

// Here the cost includes all that differs between targets.
QK_HOST_DEVICE Candidate best_shape(const Tables &tables, const Vector &vector) {
  const Magnitudes target(vector);
  Candidate best = pattern(target, 0, false);
  const auto consider = [&best](const Candidate &other) {
    best = other.cost < best.cost ? other : best;
  };
  for (int threes = 1; threes <= 4; ++threes) {
    consider(pattern(target, threes, false));
  }
  consider(pattern(target, 0, true));
  consider(pattern(target, 1, true));
  if (pattern(target, 5, false).cost < best.cost) {  // the best ordering bounds those listed
    for (int index = kOrderedShapes; index < 256; ++index) {
      consider(listed_shape(target, tables.shapes[index]));
    }
  }
  for (const float magnitude : target.of) {
    best.cost += magnitude * magnitude - magnitude;
  }
  return best;
}

QK_HOST_DEVICE uint32_t code_of(const Tables &tables, const Candidate &best, const Vector &target,
                                bool lowered) {
  int halves = 0;
  uint32_t flips = 0;
  for (int e = 0; e < kColumns; ++e) {
    halves += halves_of(best.shape, e);
    flips |= ((target.at[e] < 0) != (e == best.wrong_sign) ? 1U : 0U) << shift_of(e) / 4;
  }
  uint32_t shape = best.shape;
  if (halves % 4 != 0) {  // the table has this shape with its last coordinate negated
    shape = moved(shape, kColumns - 1, -2 * halves_of(shape, kColumns - 1));
    flips ^= 1U << shift_of(kColumns - 1) / 4;
  }
  return index_of(tables.shapes, shape) << 8 | (flips ^ (lowered ? 1 : 0));
}

}  // namespace rounding

QK_HOST_DEVICE uint32_t nearest_code(const Tables &tables, const Vector &target) {
  Vector less{};
  Vector more{};
  for (int e = 0; e < kColumns; ++e) {
    less.at[e] = target.at[e] - 0.25F;
    more.at[e] = target.at[e] + 0.25F;
  }
  const rounding::Candidate raised = rounding::best_shape(tables, less);
  const rounding::Candidate lowered = rounding::best_shape(tables, more);
  return lowered.cost < raised.cost ? rounding::code_of(tables, lowered, more, true)
                                    : rounding::code_of(tables, raised, less, false);
}

// The same for the 3-bit codebook's residuals, which are zero or one of four kinds.
QK_HOST_DEVICE uint32_t nearest_small_residual(const Tables &tables, const Vector &target) {
  const rounding::Magnitudes magnitudes(target);
  const auto sign = [&](int e) { return target.at[e] < 0 ? -1 : 1; };
  const int first = magnitudes.descending[0];
  const int second = magnitudes.descending[1];
  constexpr uint32_t kZero = definition::kOrigin;

  uint32_t halves = kZero;
  for (int e = 0; e < kColumns; ++e) {
    const bool wrong = magnitudes.negatives % 2 != 0 && e == magnitudes.descending[kColumns - 1];
    halves = moved(halves, e, wrong ? -sign(e) : sign(e));
  }
  const int axis = first == kColumns - 1 && sign(first) < 0 ? second : first;  // that one is absent
  const uint32_t candidates[] = {
      halves, moved(moved(kZero, first, 2 * sign(first)), second, 2 * sign(second)),
      moved(kZero, axis, 4 * sign(axis))};

  uint32_t best = kZero;
  float least_cost = 0;
  for (const uint32_t word : candidates) {
    float cost = 0;
    for (int e = 0; e < kColumns; ++e) {
      const float value = static_cast<float>(rounding::halves_of(word, e)) / 2;
      cost += value * (value - 2 * target.at[e]);
    }
    best = cost < least_cost ? word : best;
    least_cost = cost < least_cost ? cost : least_cost;
  }
  return rounding::index_of(tables.small_residuals, best);
}

// Rounds every `step`-th run of eight values: to the nearest codeword, and what is left to the
// nearest residual.
struct RoundingTask {
  Residual residual;
  const float *values = nullptr;
  int64_t count = 0;
  int64_t step = 1;
  float scale = 0;           // of the codewords
  Entry *entries = nullptr;  // [count]
  double *errors = nullptr;  // [count], squared; may be null

  QK_HOST_DEVICE void round(const Tables &tables, int64_t index) const {
    const float *given = values + index * step * kColumns;
    Vector target{};
    for (int e = 0; e < kColumns; ++e) {
      target.at[e] = scale == 0 ? 0 : given[e] / scale;
    }
    Entry entry = nearest_code(tables, target);
    if (residual.bits != 0) {
      for (int e = 0; e < kColumns; ++e) {
        target.at[e] = (target.at[e] - value_of(tables, entry, e)) * residual.scale;
      }
      entry |= (residual.bits == 8 ? nearest_small_residual(tables, target)
                                   : nearest_code(tables, target))
               << 16;
    }
    entries[index] = entry;
    if (errors != nullptr) {
      errors[index] = 0;
      for (int e = 0; e < kColumns; ++e) {
        const double error = given[e] - double{scale} * weight(tables, residual, entry, e);
        errors[index] += error * error;
      }
    }
  }
};

}  // namespace qk::e8p
