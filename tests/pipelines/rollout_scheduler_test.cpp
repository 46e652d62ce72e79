#include "pipelines/rl/rollout_scheduler.h"

#include <catch2/catch_test_macros.hpp>

#include <stdexcept>

#include "tests/helpers/scripted_engines.h"

namespace troupe {
namespace {

/// Roles without actors: the test decides when each group is done.
struct ManualRoles final : Roles {
  std::vector<GenerateRequest> requests;
  std::vector<Reply<SampledGroup>> sampling;
  Reply<GroupScores> scoring;

  void complete(std::size_t position) {
    sampling.at(position).deliver({});
    scoring.deliver({});
  }

  Reply<SampledGroup> generate(GenerateRequest request) override {
    requests.push_back(std::move(request));
    return sampling.emplace_back();
  }
  Reply<GroupScores> score(ScoreRequest /*request*/) override { return scoring = {}; }

  Reply<GeneratorUsage> generator_usage() override { return {}; }
  Reply<ForwardResult> forward(Trainer /*trainer*/, TrainingBatch /*batch*/) override { return {}; }
  Reply<AccumulateResult> accumulate(Trainer /*trainer*/, AccumulateRequest /*request*/) override { return {}; }
  Reply<StepResult> step(Trainer /*trainer*/, const StepRequest& /*request*/) override { return {}; }
  Reply<WeightSnapshot> snapshot(Version /*version*/) override { return {}; }
  Reply<PartialGroups> partial_groups() override { return {}; }
  Reply<TrainerState> state(Trainer /*trainer*/) override { return {}; }
  Reply<Done> restore(Trainer /*trainer*/, TrainerState /*state*/) override { return {}; }
  Reply<Done> save(Checkpoint /*checkpoint*/) override { return {}; }
  Reply<Done> in_background(std::function<void()> /*job*/) override { return {}; }
  void announce(const char* /*state*/) override {}
  void publish(const WeightSnapshot& /*weights*/) override {}
};

std::vector<std::int64_t> positions_of(Task<ScoredGroups>& taking) {
  auto awaiter = taking.operator co_await();
  REQUIRE(awaiter.await_ready());
  std::vector<std::int64_t> positions;
  for (const IssuedGroup* group : awaiter.await_resume()) positions.push_back(group->ticket.position);
  return positions;
}

TEST_CASE("a version releases the groups of one more step, up to the last") {
  ManualRoles roles;
  RolloutScheduler rollouts({.steps = 4, .rollout = {.prompts_per_step = 1, .max_staleness = 2}},
                            std::make_shared<scripted::Prompts>(9));
  rollouts.issue(roles, scripted::weights(0));
  REQUIRE(roles.requests.size() == 3);
  CHECK(roles.requests[2].min_version == 0);

  for (Version version = 1; version <= 4; ++version) rollouts.issue(roles, scripted::weights(version));
  REQUIRE(roles.requests.size() == 4);
  CHECK(roles.requests[3].min_version == 1);
  CHECK(roles.requests[3].sample.priority == 4);
}

TEST_CASE("the trainer takes all the scored groups of its step at once, and none of a later step") {
  ManualRoles roles;
  RolloutScheduler rollouts({.rollout = {.prompts_per_step = 4, .max_staleness = 1}},
                            std::make_shared<scripted::Prompts>(9));
  rollouts.issue(roles, scripted::weights(0));

  auto first = rollouts.take(1);
  first.start();
  roles.complete(5);
  CHECK_FALSE(first.done());
  roles.complete(2);
  CHECK(positions_of(first) == std::vector<std::int64_t>{2});
  CHECK_THROWS_AS(rollouts.mark_trained(1), std::logic_error);

  for (const std::size_t position : {3, 0, 4, 1}) roles.complete(position);
  auto rest = rollouts.take(1);
  CHECK(positions_of(rest) == std::vector<std::int64_t>{0, 1, 3});
  CHECK(rollouts.state().work.size() == 8);
  CHECK(rollouts.mark_trained(1).size() == 4);
  CHECK(rollouts.state().work.size() == 4);
  CHECK(rollouts.counts().trained == 4);
  CHECK(rollouts.counts().scored == 2);
  CHECK(rollouts.counts().issued == 2);
}

}  // namespace
}  // namespace troupe
