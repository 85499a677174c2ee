#include "lib/core/hadamard.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "lib/core/error.h"

namespace qk::hadamard {
namespace {

// The quadratic character modulo a prime.
class Character {
 public:
  explicit Character(int prime) : prime_(prime), values_(prime, -1) {
    for (int root = 0; root < prime; ++root) {
      values_[root * root % prime] = root == 0 ? 0 : 1;
    }
  }
  [[nodiscard]] int of_difference(int v, int u) const { return values_[(v - u + prime_) % prime_]; }

 private:
  int prime_;
  std::vector<int> values_;
};

// For a prime of order - 1.
int first_paley_entry(const Character &character, int u, int v) {
  if (v == 0 || u == v) {
    return 1;
  }
  return u == 0 ? -1 : -character.of_difference(v, u);
}

// For a prime of half - 1: the blocks are C + I, C - I, C - I and -C - I.
int second_paley_entry(const Character &character, int half, int u, int v) {
  const int row = u % half;
  const int column = v % half;
  if (row == column) {
    return u < half && v < half ? 1 : -1;
  }
  const int conference = row == 0 || column == 0 ? 1 : character.of_difference(column, row);
  return u >= half && v >= half ? -conference : conference;
}

// Williamson's array of four circulant blocks. Each is given by its first row, a bit for -1.
struct Williamson {
  int order;
  std::array<uint64_t, 4> first_rows;

  [[nodiscard]] int entry(int u, int v) const {
    constexpr int kBlockSigns[4][4] = {
        {1, 1, 1, 1}, {-1, 1, -1, 1}, {-1, 1, 1, -1}, {-1, -1, 1, 1}};
    const int size = order / 4;
    const uint64_t first_row = first_rows[u / size ^ v / size];
    const int sign = kBlockSigns[u / size][v / size];
    return (first_row >> (v - u + order) % size & 1) != 0 ? -sign : sign;
  }
};

constexpr Williamson kWilliamsons[] = {
    {52, {0x161a, 0x1c0e, 0xb34, 0x1ede}},
    {116, {0xda2116c, 0x25c0e90, 0x17340b3a, 0x735eb38}},
    {124, {0x62de7b46, 0x62de7b46, 0x7c566a3e, 0x3a995c0}},
    {156, {0x1afb3cdf58, 0xecf5af370, 0x1975bdae98, 0x72be247d4e}},
    {172, {0x730a26450ce, 0x207ac935e04, 0x14d42f42b28, 0x385b3fcda1c}}};

template <typename Entry>
void fill(int order, Entry entry, std::vector<Signs> &all) {
  for (int u = 0; u < order; ++u) {
    for (int v = 0; v < order; ++v) {
      const uint32_t negative = entry(u, v) < 0 ? 1 : 0;
      all[signs_index(order, false)].rows[u][v / 32] |= negative << v % 32;
      all[signs_index(order, true)].rows[v][u / 32] |= negative << u % 32;
    }
  }
}

std::vector<Signs> make_signs() {
  std::vector<Signs> all(kSignsCount);
  for (const int order : {12, 20, 60, 108, 140}) {
    const Character character(order - 1);
    fill(order, [&](int u, int v) { return first_paley_entry(character, u, v); }, all);
  }
  for (const int order : {28, 36}) {
    const Character character(order / 2 - 1);
    fill(order, [&](int u, int v) { return second_paley_entry(character, order / 2, u, v); }, all);
  }
  for (const Williamson &array : kWilliamsons) {
    fill(array.order, [&](int u, int v) { return array.entry(u, v); }, all);
  }
  return all;
}

}  // namespace

int order_of(int64_t length) {
  if (length < 1 || length > kMaxLength) {
    return 0;
  }
  const auto odd = static_cast<int>(length >> std::countr_zero(static_cast<uint64_t>(length)));
  const int order = odd == 1 ? 1 : 4 * odd;
  return length % order == 0 && std::ranges::count(kOrders, order) != 0 ? order : 0;
}

void require_length(int64_t length, std::string_view name) {
  if (order_of(length) == 0) {
    std::string orders;
    for (const int order : kOrders) {
      orders += concat(order == 1 ? "" : (order == kOrders.back() ? " or " : ", "), order);
    }
    fail(QK_INVALID_ARGUMENT, name, " is ", length,
         ", but a Hadamard transform needs a power of two times ", orders, ", up to ", kMaxLength);
  }
}

std::span<const Signs, kSignsCount> all_signs() {
  // Never destroyed: other threads may still be transforming while the process exits.
  static const auto &all = *new std::vector<Signs>(make_signs());
  return std::span<const Signs, kSignsCount>(all);
}

int signs_index(int order, bool transposed) {
  return 2 * static_cast<int>(std::ranges::find(kOrders, order) - kOrders.begin()) +
         (transposed ? 1 : 0);
}

}  // namespace qk::hadamard
