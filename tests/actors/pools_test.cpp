#include "actors/cluster/pools.h"

#include <caf/scoped_actor.hpp>
#include <catch2/catch_test_macros.hpp>

#include <array>
#include <vector>

#include "actors/runtime/actor_system.h"
#include "tests/helpers/scripted_engines.h"

namespace troupe {
namespace {

using scripted::wait_until;

/// Two reward workers in a pool. The first takes work and never finishes it.
struct Pooled {
  Pooled() {
    scorers[0]->hook = [this](const std::string&) {
      stuck = true;
      wait_until([] { return false; });
    };
  }

  void add(std::int64_t node) {
    self->send(pool, Member{node}, actor_system.add(spawn_reward(actor_system.system(), scorers.at(node))));
  }

  auto score(int number) {
    return self->request(pool, std::chrono::seconds(60), ScoreRequest{.responses = {std::to_string(number)}});
  }

  template <class Request>
  static double reward_of(Request& request) {
    double reward = -1;
    request.receive([&](const GroupScores& group) { reward = group.scores.at(0).reward; },
                    [](const caf::error&) { FAIL("no answer"); });
    return reward;
  }

  std::atomic<bool> stuck = false;
  std::array<std::shared_ptr<scripted::Scorer>, 2> scorers{std::make_shared<scripted::Scorer>(),
                                                           std::make_shared<scripted::Scorer>()};
  ActorSystem actor_system;
  Pool<RewardActor> pool = actor_system.add(spawn_reward_pool(actor_system.system(), /*capacity=*/1));
  caf::scoped_actor self{actor_system.system()};
};

TEST_CASE_METHOD(Pooled, "work skips a full worker, and a lost worker's requests are sent again once") {
  add(0);
  auto held = score(100);
  wait_until([this] { return stuck.load(); });
  add(1);
  for (int number = 0; number < 5; ++number) {
    auto request = score(number);
    CHECK(reward_of(request) == number);
  }
  self->send(pool, Member{0});
  CHECK(reward_of(held) == 100);
  CHECK(scorers[1]->groups == 6);
}

TEST_CASE_METHOD(Pooled, "each of many requests in flight at once gets its own answer") {
  pool = actor_system.add(spawn_reward_pool(actor_system.system(), /*capacity=*/300));
  std::vector<decltype(score(0))> requests;
  requests.reserve(500);
  for (int number = 0; number < 500; ++number) requests.push_back(score(number));
  add(1);
  for (int number = 0; number < 500; ++number) REQUIRE(reward_of(requests[number]) == number);
}

TEST_CASE_METHOD(Pooled, "work waits while a pool has no worker, and the status says so") {
  auto waiting = score(3);
  self->request(pool, std::chrono::seconds(60), StatusRequest{})
      .receive(
          [](const RoleStatus& status) {
            CHECK(status.activity == "waiting for a worker");
            CHECK(status.pending == 1);
          },
          [](const caf::error&) { FAIL("no answer"); });
  add(1);
  CHECK(reward_of(waiting) == 3);
}

}  // namespace
}  // namespace troupe
