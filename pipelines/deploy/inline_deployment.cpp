#include "pipelines/deploy/inline_deployment.h"

#include <fmt/format.h>

#include <utility>

#include "actors/actor_factories.h"
#include "actors/runtime/actor_system.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

using Compose = std::function<Actors(caf::actor_system&)>;

Actors spawn_actors(ActorSystem& actor_system, EngineMaker& engines, RoleSet role_set) {
  const ActorFactories& spawn = actor_factories();
  const Workplace here{.system = actor_system.system(), .engines = engines};
  Actors actors;
  if (role_set.samples) {
    actors.broadcaster = actor_system.add(spawn.broadcaster(here));
    actors.generator = actor_system.add(spawn.generator(here, actors.broadcaster));
    if (role_set.scores) actors.reward = actor_system.add(spawn.reward(here));
  }
  if (role_set.policy) actors.policy = actor_system.add(spawn.policy(here));
  if (role_set.critic) actors.critic = actor_system.add(spawn.critic(here));
  if (role_set.teacher) actors.teacher = actor_system.add(spawn.teacher(here));
  return actors;
}

Actors adopt_actors(ActorSystem& actor_system, const Compose& compose, RoleSet role_set) {
  const Actors actors = compose(actor_system.system());
  std::string problem;
  const auto adopt = [&](const auto& actor, const char* role, bool wanted) {
    if (actor) actor_system.add(actor);
    if (wanted && !actor) problem = fmt::format("the pipeline has no {}, and its config needs one", role);
    if (!wanted && actor) problem = fmt::format("the pipeline has a {}, and its config has no use for one", role);
  };
  adopt(actors.broadcaster, role::broadcaster, role_set.samples);
  adopt(actors.generator, role::generator, role_set.samples);
  adopt(actors.reward, role::reward, role_set.samples && role_set.scores);
  adopt(actors.policy, role::policy, role_set.policy);
  adopt(actors.critic, role::critic, role_set.critic);
  adopt(actors.teacher, role::teacher, role_set.teacher);
  if (!problem.empty()) throw InputError(problem);
  return actors;
}

class InlineDeployment final : public Deployment {
 public:
  explicit InlineDeployment(std::function<Actors(ActorSystem&)> spawn) : spawn_(std::move(spawn)) {}

  ActorSystem& actor_system() override { return *actor_system_; }

  std::optional<TrainResult> start(Actors& actors, const std::stop_token& /*stop*/) override {
    actors = spawn_(*actor_system_);
    return std::nullopt;
  }

  void shutdown() override { actor_system_.reset(); }

  [[nodiscard]] bool is_inline() const override { return true; }

 private:
  std::function<Actors(ActorSystem&)> spawn_;
  std::optional<ActorSystem> actor_system_{std::in_place};
};

class GivenEngineMaker final : public EngineMaker {
 public:
  explicit GivenEngineMaker(GivenEngines engines) : engines_(std::move(engines)) {}

  std::shared_ptr<InferenceEngine> make_inference_engine() override { return engines_.inference; }
  std::shared_ptr<Reward> make_reward() override { return engines_.reward; }
  std::shared_ptr<TrainingEngine> make_policy() override { return engines_.policy; }
  std::shared_ptr<TrainingEngine> make_critic() override { return engines_.critic; }
  std::shared_ptr<TrainingEngine> make_reference() override { return engines_.reference; }
  std::shared_ptr<TrainingEngine> make_teacher() override { return engines_.teacher; }

 private:
  GivenEngines engines_;
};

}  // namespace

std::unique_ptr<Deployment> inline_deployment(std::shared_ptr<EngineMaker> engines, RoleSet role_set) {
  return std::make_unique<InlineDeployment>([maker = std::move(engines), role_set](ActorSystem& actor_system) {
    return spawn_actors(actor_system, *maker, role_set);
  });
}

std::unique_ptr<Deployment> inline_deployment(Compose compose, RoleSet role_set) {
  return std::make_unique<InlineDeployment>([given = std::move(compose), role_set](ActorSystem& actor_system) {
    return adopt_actors(actor_system, given, role_set);
  });
}

std::unique_ptr<Deployment> inline_deployment(GivenEngines engines) {
  const RoleSet role_set{.samples = engines.inference != nullptr,
                         .policy = engines.policy != nullptr,
                         .critic = engines.critic != nullptr,
                         .scores = engines.reward != nullptr,
                         .teacher = engines.teacher != nullptr};
  return inline_deployment(std::make_shared<GivenEngineMaker>(std::move(engines)), role_set);
}

}  // namespace troupe
