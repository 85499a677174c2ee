#include "kernels/gemm/scheduler.h"

#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "tests/support/random.h"

namespace qk::cuda {
namespace {

TEST_CASE("a divisor divides", "[planner]") {
  test::Random random(1);
  const auto any = [&] { return random.integer(1, INT32_MAX >> random.integer(0, 30)); };
  int wrong = 0;
  for (int round = 0; round < 100000; ++round) {
    const auto divisor = static_cast<uint32_t>(any());
    const auto multiple = static_cast<uint32_t>(any() / divisor * divisor);
    for (const uint32_t dividend : {multiple, std::max(multiple, 1U) - 1, uint32_t{INT32_MAX}}) {
      wrong += dividend / Divisor(divisor) == dividend / divisor ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("tasks cover each strip and row of x once", "[planner]") {
  test::Random random(3);
  for (int round = 0; round < 200; ++round) {
    const bool evenly = random.one_in(2);
    const bool paired = evenly && random.one_in(2);
    const int pieces = static_cast<int>(random.integer(1, 5)) * (paired ? 2 : 1);
    const int strips = 4 * (pieces + static_cast<int>(random.integer(0, 10)));
    const int x_rows = random.pick({16, 96, 160, 256});
    const auto m = static_cast<int>(random.integer(1, 3000));
    const Scheduler scheduler(
        nullptr, evenly ? Cut::evenly(strips, pieces, 4) : Cut::every(strips, 2 * pieces),
        evenly ? Cut::evenly(m, static_cast<int>(ceil_div(m, x_rows))) : Cut::every(m, x_rows),
        paired);
    std::vector<int> visits(int64_t{strips} * m);
    bool pairs_agree = true;
    for (uint32_t index = 0; index < scheduler.tasks(); ++index) {
      const Task task = scheduler.task(index);
      for (int i = 0; i < task.strips * task.x_rows; ++i) {
        ++visits.at((task.first_x_row + i / task.strips) * strips + task.first_strip +
                    i % task.strips);
      }
      pairs_agree &= !paired || task.first_x_row == scheduler.task(index ^ 1).first_x_row;
    }
    REQUIRE(pairs_agree);
    REQUIRE(scheduler.most_x_rows() <= x_rows);
    REQUIRE(std::ranges::count(visits, 1) == std::ssize(visits));
  }
}

}  // namespace
}  // namespace qk::cuda
