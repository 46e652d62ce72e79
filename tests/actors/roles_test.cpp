#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <limits>

#include "actors/controller.h"
#include "actors/driver.h"
#include "actors/runtime/actor_system.h"
#include "pipelines/rl.h"
#include "tests/helpers/scripted_run.h"

namespace troupe {
namespace {

using scripted::wait_until;

template <class Answer, class Handle, class Request>
Answer ask(ActorSystem& actor_system, const Handle& actor, Request request) {
  const caf::scoped_actor self(actor_system.system());
  Answer answer;
  self->request(actor, std::chrono::seconds(60), std::move(request))
      .receive([&](Answer& value) { answer = std::move(value); },
               [&](caf::error& error) { FAIL(to_failure(actor_system.system(), "", error).cause); });
  return answer;
}

template <class Handle>
RoleStatus status_of(ActorSystem& actor_system, const Handle& actor) {
  return ask<RoleStatus>(actor_system, actor, StatusRequest{});
}

/// A PPO run whose policy never finishes its first update, and whose other engines then block too.
struct StuckRun {
  StuckRun() {
    run.add_critic();
    run.hook = [this](const std::string& call) {
      if (call == "policy/step") stuck = true;
      if (stuck) wait_until([] { return false; });
    };
    const GivenEngines engines = run.engines();
    actors.broadcaster = actor_system.add(spawn_broadcaster(actor_system.system()));
    actors.generator = actor_system.add(spawn_generator(actor_system.system(), engines.inference, actors.broadcaster));
    actors.reward = actor_system.add(spawn_reward(actor_system.system(), engines.reward));
    actors.policy = actor_system.add(spawn_policy(actor_system.system(), engines.policy));
    actors.critic = actor_system.add(spawn_critic(actor_system.system(), engines.critic));
    const auto driver = std::make_shared<RlPipeline>(run.settings, run.data, true, run);
    controller = actor_system.add(spawn_controller(actor_system.system(), driver, {.actors = actors}));
    wait_until([this] { return stuck.load(); });
  }

  std::atomic<bool> stuck = false;
  scripted::Run run;
  ActorSystem actor_system;
  Actors actors;
  ControllerActor controller;
};

TEST_CASE_METHOD(StuckRun, "every actor answers a status request while its engine is busy") {
  caf::anon_send(actors.reward, ScoreRequest{});
  caf::anon_send(actors.critic, ForwardRequest{});
  caf::anon_send(actors.generator, GenerateRequest{.sample = {.prompt = {0}}});

  CHECK(status_of(actor_system, CriticActor(actors.policy)).activity == "optimiser step");
  CHECK(status_of(actor_system, actors.critic).pending >= 1);
  CHECK(status_of(actor_system, actors.reward).activity == "scoring");
  CHECK(status_of(actor_system, actors.generator).pending >= 1);
  CHECK(status_of(actor_system, actors.broadcaster).activity == "holding version 0");
  CHECK(status_of(actor_system, controller).pending == 9);
}

TEST_CASE_METHOD(StuckRun, "the controller notices that an actor has ended, and names it") {
  const std::map<std::string, caf::actor> by_role{{role::broadcaster, caf::actor_cast<caf::actor>(actors.broadcaster)},
                                                  {role::generator, caf::actor_cast<caf::actor>(actors.generator)},
                                                  {role::reward, caf::actor_cast<caf::actor>(actors.reward)},
                                                  {role::policy, caf::actor_cast<caf::actor>(actors.policy)},
                                                  {role::critic, caf::actor_cast<caf::actor>(actors.critic)}};
  const std::string victim = GENERATE("broadcaster", "generator", "reward", "policy", "critic");
  const caf::scoped_actor self(actor_system.system());
  self->monitor(controller);
  caf::anon_send_exit(by_role.at(victim), caf::exit_reason::kill);
  Failure failure;
  self->receive([&](const caf::down_msg& down) { failure = to_failure(actor_system.system(), "", down.reason); });
  CHECK(failure.role == victim);
  CHECK_THAT(failure.cause, Catch::Matchers::ContainsSubstring("kill"));
}

TEST_CASE("a run that saves after its generator has ended does not wait for the answers that it owed") {
  struct Saving final : Driver {
    Task<> run(Roles& roles) override {
      const Reply<GeneratorUsage> usage = roles.generator_usage();
      co_await roles.partial_groups();
      co_await usage;
      co_await roles.partial_groups();
      saved = true;
      co_return {};
    }
    [[nodiscard]] RoleStatus status() const override { return {}; }
    bool save_after(Roles& /*roles*/, const Failure& /*failure*/) override { return true; }
    std::atomic<bool> saved = false;
  };
  struct PromisesAndEnds final : GeneratorActor::base {
    explicit PromisesAndEnds(caf::actor_config& config) : GeneratorActor::base(config) {}
    behavior_type make_behavior() override {
      return {[](GenerateRequest&) { return SampledGroup{}; }, [](WeightSnapshot&) { return Installed{}; },
              [this](PartialsRequest) {
                quit(caf::exit_reason::kill);
                return make_response_promise<PartialGroups>();
              },
              [this](UsageRequest) { return make_response_promise<GeneratorUsage>(); },
              [](StatusRequest) { return RoleStatus{}; }};
    }
  };
  const auto driver = std::make_shared<Saving>();
  ActorSystem actor_system;
  const Actors actors{.generator = actor_system.system().spawn<PromisesAndEnds>()};
  actor_system.add(spawn_controller(actor_system.system(), driver, {.actors = actors}));
  CHECK_NOTHROW(wait_until([&] { return driver->saved.load(); }));
}

TEST_CASE("an earlier controller's commands hold from the first step") {
  scripted::Run run;
  ActorSystem actor_system;
  Actors actors;
  const GivenEngines engines = run.engines();
  actors.broadcaster = actor_system.add(spawn_broadcaster(actor_system.system()));
  actors.generator = actor_system.add(spawn_generator(actor_system.system(), engines.inference, actors.broadcaster));
  actors.reward = actor_system.add(spawn_reward(actor_system.system(), engines.reward));
  actors.policy = actor_system.add(spawn_policy(actor_system.system(), engines.policy));
  const auto driver = std::make_shared<RlPipeline>(run.settings, run.data, false, run);
  const ControllerActor controller = actor_system.add(spawn_controller(
      actor_system.system(), driver, {.actors = actors, .standing = {Command{.action = Action::pause}}}));
  wait_until([&] { return status_of(actor_system, controller).activity.starts_with("paused"); });
  CHECK(status_of(actor_system, controller).activity == "paused after step 0");
}

TEST_CASE("a slow generator skips to the newest version, and a new one is given the current") {
  const auto slow = std::make_shared<scripted::Generator>();
  const auto late = std::make_shared<scripted::Generator>();
  std::atomic<bool> released = false;
  slow->hook = [&](const std::string&) { wait_until([&] { return released.load(); }); };
  {
    ActorSystem actor_system;
    const BroadcasterActor broadcaster = actor_system.add(spawn_broadcaster(actor_system.system()));
    actor_system.add(spawn_generator(actor_system.system(), slow, broadcaster));
    std::vector<std::weak_ptr<const NamedTensors>> published;
    for (Version version = 0; version <= 5; ++version) {
      WeightSnapshot weights = scripted::weights(version);
      published.push_back(weights.tensors);
      caf::anon_send(broadcaster, std::move(weights));
    }
    actor_system.add(spawn_generator(actor_system.system(), late, broadcaster));
    wait_until([&] { return late->held == 5; });
    for (std::size_t version = 1; version < 5; ++version) CHECK(published[version].expired());
    released = true;
    wait_until([&] { return slow->held == 5; });
  }
  CHECK(slow->installed == std::vector<Version>{0, 5});
  CHECK(late->installed == std::vector<Version>{5});
}

TEST_CASE("in one process a message is neither serialised nor copied") {
  struct Spy final : Reward {
    const void* received = nullptr;
    const void* returned = nullptr;
    std::vector<Score> score(const ScoreRequest& request) override {
      std::vector<Score> scores(request.responses.size());
      received = request.responses.data();
      returned = scores.data();
      return scores;
    }
  };
  const auto spy = std::make_shared<Spy>();
  ActorSystem actor_system;
  ScoreRequest request{.responses = {"a", "b"}};
  const void* const sent = request.responses.data();
  const auto answer =
      ask<GroupScores>(actor_system, actor_system.add(spawn_reward(actor_system.system(), spy)), std::move(request));
  CHECK(spy->received == sent);
  CHECK(spy->returned == answer.scores.data());
}

template <class T>
std::vector<char> serialised(const T& message) {
  std::vector<char> buffer;
  caf::binary_serializer sink(static_cast<caf::execution_unit*>(nullptr), buffer);
  REQUIRE(!sink(message));
  return buffer;
}

template <class T>
caf::error deserialise(const std::vector<char>& buffer, T& message) {
  caf::binary_deserializer source(static_cast<caf::execution_unit*>(nullptr), buffer);
  return source(message);
}

template <class T>
void check_round_trip(const T& message) {
  const std::vector<char> buffer = serialised(message);
  const std::string bytes = encode_message(message);
  CHECK(std::string_view(buffer.data(), buffer.size()).ends_with(bytes));
  T copy;
  REQUIRE(!deserialise(buffer, copy));
  CHECK(encode_message(copy) == bytes);
}

TEST_CASE("floats pass through CAF's serializer bit for bit") {
  using Double = std::numeric_limits<double>;
  using Float = std::numeric_limits<float>;
  for (const double value : {Double::quiet_NaN(), Double::infinity(), -Double::infinity(), -0.0, 1e-310}) {
    check_round_trip(StepResult{.grad_norm = value});
    check_round_trip(AccumulateResult{{{"loss", value}}});
  }
  check_round_trip(ForwardResult{{{Float::quiet_NaN(), Float::infinity(), -Float::infinity(), -0.0F, 1e-44F}}});
  check_round_trip(scripted::weights(3));
  check_round_trip(StatusRequest{});
}

TEST_CASE("a malformed message is an error for CAF, not an exception") {
  StepResult wrong_type;
  CHECK(static_cast<bool>(deserialise(serialised(Installed{3}), wrong_type)));
}

}  // namespace
}  // namespace troupe
