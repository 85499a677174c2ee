// usage: qkernels_fit SWEEPS COSTS_HEADER [STEPS]
// Fits the planner's costs to recorded sweeps, from those of this build, and rewrites the header.

#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <random>
#include <regex>

#include "bench/gemm/recorded_sweeps.h"

namespace qk::bench {
namespace {

using Numbers = std::array<double, sizeof(cuda::Costs) / sizeof(double)>;
using Sweeps = std::vector<RecordedSweep>;

// Choosing well is the aim. The errors of the estimates smooth the search, and keep the costs true
// enough for shapes and cards that were not swept. To round x and gain nothing is the worst choice.
double objective(const Sweeps &sweeps, const Numbers &numbers, double weight_of_errors) {
  constexpr double kTolerated = 1.1;
  const auto costs = std::bit_cast<cuda::Costs>(numbers);
  double total = 0;
  for (const RecordedSweep &sweep : sweeps) {
    const RecordedSweep::Candidate &chosen = sweep.choice(costs);
    const double loss = sweep.loss(chosen);
    double errors = 0;
    int timed = 0;
    for (const auto &[name, work, byte_x, microseconds] : sweep.candidates) {
      if (microseconds != 0) {
        const double ratio = cuda::estimate_cycles(work, costs) / (kH100Megahertz * microseconds);
        errors += ratio + 1 / ratio - 2;
        ++timed;
      }
    }
    total += loss + 4 * std::max(loss - kTolerated, 0.0) + 20 * sweep.loss_by_rounding(chosen) +
             weight_of_errors * errors / std::max(timed, 1);
  }
  return total;
}

std::string three_digits(double number) {
  std::ostringstream text;
  text << std::setprecision(3) << number;
  const double rounded = std::stod(text.str());
  text.str("");
  text << std::setprecision(6) << rounded;
  return text.str();
}

// A seeded random search, which moves a few costs at a time, and heeds the errors less and less.
Numbers fit(const Sweeps &sweeps, int steps) {
  auto best = std::bit_cast<Numbers>(cuda::Costs{});
  std::mt19937 random(1);
  for (const double weight_of_errors : {10.0, 1.0, 0.2}) {
    double least = objective(sweeps, best, weight_of_errors);
    for (int step = 0; step < steps / 3; ++step) {
      Numbers trial = best;
      std::lognormal_distribution<double> factor(0, 0.5 / (1 << step % 5));
      for (int moves = 1 + step % 3; moves > 0; --moves) {
        double &number = trial[random() % trial.size()];
        number = std::stod(three_digits(number * factor(random)));
      }
      if (const double value = objective(sweeps, trial, weight_of_errors); value < least) {
        least = value;
        best = trial;
      }
    }
  }
  return best;
}

void report(const Sweeps &sweeps, const cuda::Costs &costs) {
  double total = 0;
  double worst = 0;
  for (const RecordedSweep &sweep : sweeps) {
    const RecordedSweep::Candidate &chosen = sweep.choice(costs);
    const double loss = sweep.loss(chosen);
    std::cout << sweep.problem << ',' << chosen.name << ',' << chosen.microseconds << ',' << loss
              << '\n';
    total += loss;
    worst = std::max(worst, loss);
  }
  std::cout << "Over the best tiling: " << total / static_cast<double>(sweeps.size())
            << " on average, " << worst << " at worst\n";
}

void rewrite(const char *path, const Numbers &numbers) {
  std::ostringstream old;
  old << std::ifstream(path).rdbuf();
  std::string rest = old.str();
  std::string text;
  const std::regex value("= [0-9][-+.e0-9]*");
  for (const double number : numbers) {
    std::smatch match;
    if (!std::regex_search(rest, match, value)) {
      throw std::invalid_argument(std::string(path) + " does not hold the costs of this build");
    }
    text += match.prefix().str() + "= " + three_digits(number);
    rest = match.suffix();
  }
  std::ofstream(path) << text << rest;
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) try {
  using namespace qk::bench;
  if (argc != 3 && argc != 4) {
    throw std::invalid_argument("usage: qkernels_fit SWEEPS COSTS_HEADER [STEPS]");
  }
  std::ifstream file(argv[1]);
  const Sweeps sweeps = read_sweeps(file);
  if (sweeps.empty()) {
    throw std::invalid_argument(std::string("there are no sweeps in ") + argv[1]);
  }
  const Numbers numbers = fit(sweeps, argc == 4 ? std::stoi(argv[3]) : 45000);
  rewrite(argv[2], numbers);
  report(sweeps, std::bit_cast<qk::cuda::Costs>(numbers));
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
