// Times the controller alone: the real RL loop and pools, driving workers that answer at once. `remote` workers run in
// a second process, so every request and answer is encoded and crosses TLS on loopback. `inline` ones share its
// process. Usage: controller_rate remote|inline [GENERATORS [TOKENS_PER_RESPONSE [STEPS]]]

#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>

#include "actors/cluster/network_actor_system.h"
#include "actors/cluster/pools.h"
#include "actors/controller.h"
#include "actors/runtime/actor_system.h"
#include "engines/support/memory.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "messages/stored_tensors.h"
#include "pipelines/rl.h"

namespace troupe {
namespace {

constexpr std::int64_t samples_per_prompt = 8;
constexpr std::int64_t groups_per_generator = 8;
constexpr std::size_t prompt_tokens = 80;
constexpr int reward_workers = 8;

caf::behavior generator(caf::event_based_actor* /*self*/, int tokens) {
  return {[tokens](const GenerateRequest& request) {
            const Response response{.tokens = std::vector<Token>(tokens, 30000),
                                    .logprobs = std::vector<float>(tokens, -1.0F),
                                    .versions = std::vector<Version>(tokens, request.min_version),
                                    .text = std::string(4 * static_cast<std::size_t>(tokens), 'x')};
            return SampledGroup{request.sample.id, std::vector(request.sample.draws.size(), response)};
          },
          [](UsageRequest) { return GeneratorUsage{}; }};
}

caf::behavior reward(caf::event_based_actor* /*self*/, double step) {
  return {[step](const ScoreRequest& request) {
    GroupScores group{std::vector<Score>(request.responses.size())};
    group.scores[0].reward = step;
    return group;
  }};
}

caf::behavior policy(caf::event_based_actor* /*self*/, double tokens) {
  return {[tokens](const AccumulateRequest&) { return AccumulateResult{{{total::tokens, tokens}}}; },
          [](const StepRequest&) { return StepResult{.grad_norm = 1.0, .applied = true}; },
          [](SnapshotRequest request) {
            return WeightSnapshot{request.version,
                                  std::make_shared<StoredTensors>(std::map<std::string, TensorData>())};
          }};
}

/// The policy, the reward workers, and then the generators.
std::vector<caf::actor> spawn_workers(caf::actor_system& system, int generators, int tokens) {
  std::vector<caf::actor> workers{system.spawn(policy, 1.0)};
  for (int rank = 0; rank < reward_workers; ++rank) workers.push_back(system.spawn(reward, 1.0));
  for (int rank = 0; rank < generators; ++rank) workers.push_back(system.spawn(generator, tokens));
  return workers;
}

[[noreturn]] void serve_workers(const Network& network, int generators, int tokens, int pipe) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  NetworkActorSystem node(network);
  node.route_through(std::make_shared<TensorExchange>(network), NetworkActorSystem::Side::node);
  caf::actor_system& system = node.actor_system().system();
  const std::vector<caf::actor> workers = spawn_workers(system, generators, tokens);
  const auto directory = [](caf::event_based_actor*, const std::vector<caf::actor>& all) -> caf::behavior {
    return {[](Hello, std::int64_t version) { return greet(version); }, [all](Done) { return all; }};
  };
  const std::string address = node.publish(system.spawn(directory, workers));
  if (::write(pipe, address.data(), address.size()) < 0) std::_Exit(1);
  while (true) ::pause();
}

struct Prompts final : PromptSource {
  [[nodiscard]] std::size_t size() const override { return 100'000; }
  [[nodiscard]] Prompt at(std::size_t row) const override {
    return {
        .text = std::string(4 * prompt_tokens, 'x'), .tokens = std::vector<Token>(prompt_tokens, 30000), .row = row};
  }
};

std::vector<caf::actor> list_workers(ActorSystem& actor_system, const caf::actor& directory) {
  std::vector<caf::actor> workers;
  const caf::scoped_actor self(actor_system.system());
  self->request(directory, std::chrono::seconds(30), Done{})
      .receive([&](std::vector<caf::actor>& all) { workers = std::move(all); }, [](const caf::error&) {});
  return workers;
}

Actors actors_of(ActorSystem& actor_system, const std::vector<caf::actor>& workers) {
  const auto generators =
      actor_system.add(spawn_generator_pool(actor_system.system(), 2 * groups_per_generator * samples_per_prompt));
  const auto rewards = actor_system.add(spawn_reward_pool(actor_system.system(), 64));
  for (std::int64_t node = 1; node < std::ssize(workers); ++node) {
    if (node <= reward_workers) {
      caf::anon_send(rewards, Member{node}, caf::actor_cast<RewardActor>(workers[node]));
    } else {
      caf::anon_send(generators, Member{node}, caf::actor_cast<GeneratorActor>(workers[node]));
    }
  }
  return {.broadcaster = actor_system.add(spawn_broadcaster(actor_system.system())),
          .generator = generators,
          .reward = rewards,
          .policy = caf::actor_cast<PolicyActor>(workers.at(0))};
}

int measure(bool remote, int generators, int tokens, int steps) {
  keep_freed_memory();
  const Network network{.keys = RunKeys::generate()};
  std::array<int, 2> pipe{};
  if (::pipe(pipe.data()) != 0) return 1;
  if (remote && ::fork() == 0) serve_workers(network, generators, tokens, pipe[1]);
  std::array<char, 64> address{};
  if (remote && ::read(pipe[0], address.data(), address.size() - 1) <= 0) return 1;

  RunObserver observer;
  NetworkActorSystem controller(network);
  controller.route_through(std::make_shared<TensorExchange>(network), NetworkActorSystem::Side::controller);
  ActorSystem& actor_system = controller.actor_system();
  const Actors actors = actors_of(actor_system, remote ? list_workers(actor_system, controller.connect(address.data()))
                                                       : spawn_workers(actor_system.system(), generators, tokens));
  const RlSettings settings{
      .steps = steps,
      .rollout = {.prompts_per_step = generators * groups_per_generator, .samples_per_prompt = samples_per_prompt}};
  const auto driver = std::make_shared<RlPipeline>(settings, RunData{std::make_shared<Prompts>()}, false, observer);

  const Stopwatch time;
  const std::clock_t cpu_before = std::clock();
  const caf::scoped_actor self(actor_system.system());
  self->monitor(spawn_controller(actor_system.system(), driver, {.actors = actors}));
  self->receive([&](const caf::down_msg& down) {
    if (down.reason) throw std::runtime_error(to_failure(actor_system.system(), role::controller, down.reason).cause);
  });
  const double seconds = time.seconds();
  const auto groups = static_cast<double>(steps * settings.rollout.prompts_per_step);
  fmt::println("{} generators, {} responses of {} tokens a group: {:.0f} groups/s, {:.3g} tokens/s", generators,
               samples_per_prompt, tokens, groups / seconds, groups * samples_per_prompt * tokens / seconds);
  fmt::println("the controller's process took {:.0f} us of CPU a group",
               1e6 * static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC / groups);
  return 0;
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const auto argument = [&](int index, int otherwise) { return index < argc ? std::stoi(argv[index]) : otherwise; };
  const std::string_view place = argc > 1 ? argv[1] : "";
  if (place != "remote" && place != "inline") {
    fmt::println(stderr, "usage: controller_rate remote|inline [GENERATORS [TOKENS_PER_RESPONSE [STEPS]]]");
    return 2;
  }
  return troupe::measure(place == "remote", argument(2, 256), argument(3, 16), argument(4, 20));
}
