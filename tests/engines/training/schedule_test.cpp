#include "engines/training/schedule.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

namespace troupe {
namespace {

TEST_CASE("A schedule warms up, then decays, and wastes no step on a rate of zero") {
  const Schedule linear{.decay = Decay::linear, .warmup_steps = 2};
  CHECK(linear.factor(1, 6) == 0.5);
  CHECK(linear.factor(2, 6) == 1.0);
  CHECK(linear.factor(3, 6) == 1.0);
  CHECK(linear.factor(6, 6) == 0.25);
  CHECK(Schedule{.decay = Decay::cosine}.factor(3, 6) == Catch::Approx(0.75));
  CHECK(Schedule{}.factor(6, 6) == 1.0);
}

}  // namespace
}  // namespace troupe
