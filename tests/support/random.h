// Seeded numbers that are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace qk::test {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }

  // From `low` to `high`, both included.
  int64_t integer(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }

  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }

  // Bell-shaped, with mean 0 and variance 1.
  double bell() {
    double sum = uniform(-1, 1);
    sum += uniform(-1, 1);
    return sum + uniform(-1, 1);
  }

  bool one_in(int64_t count) { return integer(1, count) == 1; }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[bits() % values.size()];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace qk::test
