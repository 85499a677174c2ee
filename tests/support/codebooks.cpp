#include "tests/support/codebooks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

namespace qk::test {
namespace {

using Point = std::array<double, kCodeColumns>;

double squared_length(const Point &point) {
  return std::inner_product(point.begin(), point.end(), point.begin(), 0.0);
}

bool has_even_sum(const Point &point) {
  return std::fmod(std::accumulate(point.begin(), point.end(), 0.0), 2) == 0;
}

// Appends, in lexicographic order, the points with these coordinates that are wanted.
void append(std::vector<Point> &points, const std::vector<double> &coordinates,
            bool (*wanted)(const Point &)) {
  const size_t base = coordinates.size();
  for (size_t number = 0; number < static_cast<size_t>(std::pow(base, kCodeColumns)); ++number) {
    Point point;
    size_t digits = number;
    for (int i = kCodeColumns - 1; i >= 0; --i, digits /= base) {
      point[i] = coordinates[digits % base];
    }
    if (wanted(point)) {
      points.push_back(point);
    }
  }
}

std::vector<Point> make_shapes() {
  std::vector<Point> shapes;
  append(shapes, {0.5, 1.5, 2.5}, [](const Point &point) { return squared_length(point) <= 10; });
  std::istringstream places_of_halves(
      "123 023 013 012 367 357 347 356 346 345 267 257 247 256 246 245 167 157 147 156 146 045 067 "
      "057 047 056 046 014 237");
  for (std::string places; places_of_halves >> places;) {
    shapes.emplace_back().fill(1.5);
    for (const char place : places) {
      shapes.back().at(place - '0') = 0.5;
    }
  }
  for (Point &shape : shapes) {
    shape.back() *= has_even_sum(shape) ? 1 : -1;
  }
  return shapes;
}

std::vector<Point> make_small_residuals() {
  std::vector<Point> residuals;
  append(residuals, {-1, 0, 1},
         [](const Point &point) { return squared_length(point) <= 2 && has_even_sum(point); });
  append(residuals, {-0.5, 0.5}, has_even_sum);
  for (const double length : {2, -2}) {
    for (int i = 0; i < kCodeColumns; ++i) {
      residuals.emplace_back().at(i) = length;
    }
  }
  return residuals;  // a byte cannot name the last
}

double e8p_value(uint32_t code, int coordinate) {
  static const std::vector<Point> kShapes = make_shapes();
  const uint32_t parity = std::popcount(code % 256) % 2;
  const bool negated = ((code ^ parity) >> (coordinate / 2 + 4 * (coordinate % 2)) & 1) != 0;
  return kShapes.at(code / 256).at(coordinate) * (negated ? -1 : 1) + (parity == 0 ? 0.25 : -0.25);
}

}  // namespace

int codebook_bits(qk_codebook codebook) {
  return 2 + static_cast<int>(std::ranges::find(kEveryCodebook, codebook) - kEveryCodebook);
}

double usual_residual_scale(qk_codebook codebook) {
  return std::array{0.0F, 2.04F, 3.45F}.at(codebook_bits(codebook) - 2);
}

double codebook_value(qk_codebook codebook, double residual_scale, uint32_t entry, int coordinate) {
  static const std::vector<Point> kSmallResiduals = make_small_residuals();
  const double main = e8p_value(entry & 0xffff, coordinate);
  if (codebook == QK_CODEBOOK_E8P12) {
    return main;
  }
  const double residual = codebook == QK_CODEBOOK_E8P12_RVQ3B
                              ? kSmallResiduals.at(entry >> 16).at(coordinate)
                              : e8p_value(entry >> 16, coordinate);
  return main + residual / residual_scale;
}

}  // namespace qk::test
