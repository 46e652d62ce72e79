#include "pipelines/inline_company.h"

#include <fmt/format.h>

#include <utility>

#include "actors/actor_factories.h"
#include "actors/runtime/stage.h"
#include "engines/support/error.h"
#include "pipelines/rl_pipeline.h"

namespace troupe {
namespace {

using Compose = std::function<Actors(caf::actor_system&)>;

//  controller ─prompts─▶ generator ─groups─▶ reward ─scores─▶ advantages ─┬─▶ critic
//                            ▲                                            └─▶ policy
//                            └─────────────── broadcaster ◀───── version s ─────┘
Actors spawn_actors(Stage& stage, EngineMaker& engines, Lineup lineup) {
  const ActorFactories& spawn = actor_factories();
  const Workplace here{.system = stage.system(), .engines = engines};
  Actors actors;
  if (lineup.samples) {
    actors.broadcaster = stage.add(spawn.broadcaster(here));
    actors.generator = stage.add(spawn.generator(here, actors.broadcaster));
    if (lineup.scores) actors.reward = stage.add(spawn.reward(here));
  }
  if (lineup.policy) actors.policy = stage.add(spawn.policy(here));
  if (lineup.critic) actors.critic = stage.add(spawn.critic(here));
  return actors;
}

Actors adopt_actors(Stage& stage, const Compose& compose, Lineup lineup) {
  const Actors actors = compose(stage.system());
  std::string problem;
  const auto adopt = [&](const auto& actor, const char* role, bool wanted) {
    if (actor) stage.add(actor);
    if (wanted && !actor) problem = fmt::format("the pipeline has no {}, and its config needs one", role);
    if (!wanted && actor) problem = fmt::format("the pipeline has a {}, and its config has no use for one", role);
  };
  adopt(actors.broadcaster, role::broadcaster, lineup.samples);
  adopt(actors.generator, role::generator, lineup.samples);
  adopt(actors.reward, role::reward, lineup.samples && lineup.scores);
  adopt(actors.policy, role::policy, lineup.policy);
  adopt(actors.critic, role::critic, lineup.critic);
  if (!problem.empty()) throw InputError(problem);
  return actors;
}

class InlineCompany final : public Company {
 public:
  explicit InlineCompany(std::function<Actors(Stage&)> spawn) : spawn_(std::move(spawn)) {}

  Stage& stage() override { return *stage_; }

  std::optional<RunOutcome> assemble(Cast& cast, const std::stop_token& /*stop*/) override {
    const Actors actors = spawn_(*stage_);
    cast = {actors.broadcaster, actors.generator, actors.reward, actors.policy, actors.critic};
    return std::nullopt;
  }

  void dismiss() override { stage_.reset(); }

  [[nodiscard]] bool is_inline() const override { return true; }

 private:
  std::function<Actors(Stage&)> spawn_;
  std::optional<Stage> stage_{std::in_place};
};

class GivenEngines final : public EngineMaker {
 public:
  explicit GivenEngines(RlEngines engines) : engines_(std::move(engines)) {}

  std::shared_ptr<InferenceEngine> make_inference_engine() override { return engines_.inference; }
  std::shared_ptr<Reward> make_reward() override { return engines_.reward; }
  std::shared_ptr<TrainingEngine> make_policy() override { return engines_.policy; }
  std::shared_ptr<TrainingEngine> make_critic() override { return engines_.critic; }
  std::shared_ptr<TrainingEngine> make_reference() override { return engines_.reference; }

 private:
  RlEngines engines_;
};

}  // namespace

std::unique_ptr<Company> inline_company(std::shared_ptr<EngineMaker> engines, Lineup lineup) {
  return std::make_unique<InlineCompany>(
      [maker = std::move(engines), lineup](Stage& stage) { return spawn_actors(stage, *maker, lineup); });
}

std::unique_ptr<Company> inline_company(Compose compose, Lineup lineup) {
  return std::make_unique<InlineCompany>(
      [given = std::move(compose), lineup](Stage& stage) { return adopt_actors(stage, given, lineup); });
}

std::unique_ptr<Company> inline_company(RlEngines engines) {
  const Lineup lineup{.samples = engines.inference != nullptr,
                      .policy = engines.policy != nullptr,
                      .critic = engines.critic != nullptr};
  return inline_company(std::make_shared<GivenEngines>(std::move(engines)), lineup);
}

}  // namespace troupe
