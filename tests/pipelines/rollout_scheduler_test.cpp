#include "pipelines/rl/rollout_scheduler.h"

#include <catch2/catch_test_macros.hpp>

#include <stdexcept>

#include "tests/helpers/scripted_engines.h"

namespace troupe {
namespace {

/// The test decides when each group is done.
struct ManualRollouts {
  explicit ManualRollouts(const RlSettings& settings)
      : scheduler(settings, std::make_shared<scripted::Prompts>(9), [this](IssuedGroup& group) {
          groups.push_back(&group);
          requests.push_back(scheduler.request_for(group));
        }) {}

  void complete(std::size_t position) {
    REQUIRE(scheduler.on_sampled(*groups.at(position)));
    scheduler.on_scored(*groups.at(position));
  }

  RolloutScheduler scheduler;
  std::vector<IssuedGroup*> groups;
  std::vector<GenerateRequest> requests;
};

std::vector<std::int64_t> positions_of(Task<ScoredGroups>& taking) {
  auto awaiter = taking.operator co_await();
  REQUIRE(awaiter.await_ready());
  std::vector<std::int64_t> positions;
  for (const IssuedGroup* group : awaiter.await_resume()) positions.push_back(group->ticket.position);
  return positions;
}

TEST_CASE("a version releases the groups of one more step, up to the last") {
  ManualRollouts manual({.steps = 4, .rollout = {.prompts_per_step = 1, .max_staleness = 2}});
  RolloutScheduler& rollouts = manual.scheduler;
  rollouts.issue(scripted::weights(0));
  REQUIRE(manual.requests.size() == 3);
  CHECK(manual.requests[2].min_version == 0);

  for (Version version = 1; version <= 4; ++version) rollouts.issue(scripted::weights(version));
  REQUIRE(manual.requests.size() == 4);
  CHECK(manual.requests[3].min_version == 1);
  CHECK(manual.requests[3].sample.priority == 4);
}

TEST_CASE("the trainer takes all the scored groups of its step at once, and none of a later step") {
  ManualRollouts manual({.rollout = {.prompts_per_step = 4, .max_staleness = 1}});
  RolloutScheduler& rollouts = manual.scheduler;
  rollouts.issue(scripted::weights(0));

  auto first = rollouts.take(1);
  first.start();
  manual.complete(5);
  CHECK_FALSE(first.done());
  manual.complete(2);
  CHECK(positions_of(first) == std::vector<std::int64_t>{2});
  Metrics metrics;
  CHECK_THROWS_AS(rollouts.mark_trained(1, metrics), std::logic_error);

  for (const std::size_t position : {3, 0, 4, 1}) manual.complete(position);
  auto rest = rollouts.take(1);
  CHECK(positions_of(rest) == std::vector<std::int64_t>{0, 1, 3});
  CHECK(rollouts.state().work.size() == 8);
  rollouts.mark_trained(1, metrics);
  CHECK(rollouts.state().work.size() == 4);
  CHECK(rollouts.counts().trained == 4);
  CHECK(rollouts.counts().scored == 2);
  CHECK(rollouts.counts().issued == 2);
}

}  // namespace
}  // namespace troupe
