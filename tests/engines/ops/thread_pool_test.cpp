#include "engines/ops/cpu/thread_pool.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace troupe {
namespace {

TEST_CASE("Every task runs once while roles come and go") {
  std::atomic<int> faults = 0;
  const auto role = [&] {
    for (int round = 0; round < 3000; ++round) {
      const CoreLease lease;
      std::vector<int> runs(round % 37);
      parallel_for(std::ssize(runs), [&](std::int64_t task) { ++runs[task]; });
      faults += static_cast<int>(std::ssize(runs) - std::ranges::count(runs, 1));
      if (round % 3 == 0) std::this_thread::yield();
    }
  };
  {
    std::vector<std::jthread> roles;
    while (roles.size() < 6) roles.emplace_back(role);
  }
  CHECK(faults == 0);
}

TEST_CASE("A role alone borrows the idle cores") {
  if (core_budget() < 2) SKIP("needs two cores");
  const CoreLease lease;
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  parallel_for(2, [&](std::int64_t) {
    ++arrived;
    while (arrived < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (arrived == 2) ++met;
  });
  CHECK(met == 2);
}

TEST_CASE("Roles split the budget, which can be limited") {
  const int budget = core_budget();
  {
    const CoreLease first;
    CHECK(core_share() == budget);
    const CoreLease second;
    CHECK(core_share() == std::max(1, budget / 2));
    CHECK_FALSE(wait_for_idle_cores(std::chrono::milliseconds(1)));
  }
  CHECK(wait_for_idle_cores(std::chrono::milliseconds(1)));
  limit_cores(1);
  CHECK(core_budget() == 1);
  limit_cores(0);
  CHECK(core_budget() == budget);
}

}  // namespace
}  // namespace troupe
