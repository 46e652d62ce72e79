#include "pipelines/deploy/cluster_deployment.h"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "actors/cluster/network_actor_system.h"
#include "actors/cluster/shipped_files.h"
#include "actors/cluster/supervisor.h"
#include "actors/runtime/actor_system.h"
#include "engines/rewards/reward_files.h"
#include "engines/support/host_name.h"
#include "engines/support/stopwatch.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "pipelines/config/placement.h"
#include "pipelines/config/render.h"
#include "pipelines/config/sources.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/launch/launchers.h"
#include "pipelines/plan/memory_estimate.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds poll_interval{20};
/// Nodes that have not exited by then are killed.
constexpr double shutdown_grace_seconds = 2.0;

ShippedModel ship(const ModelSource& model, bool with_weights) {
  return {.name = model.name,
          .files = model.files,
          .weights = with_weights ? describe_files(model.weight_files) : std::vector<ShippedFile>(),
          .random_weights = model.random_weights};
}

SupervisorSettings supervisor_settings(const RunPlan& plan, LiveRun& live) {
  const Config& config = plan.config;
  SupervisorSettings settings{
      .limits = {config.cluster.max_restarts, config.cluster.join_timeout_seconds,
                 config.cluster.silence_timeout_seconds},
      .nodes = plan_nodes(config),
      .config = render_config(workers_config(plan)),
      // A second batch's worth waits in the engine, to take the place of responses as they end.
      .generator_capacity = 2 * std::max(config.generator.max_batch.value, config.rl.rollout.samples_per_prompt),
      .reward_capacity = plan.reward ? 2 * static_cast<std::int64_t>(plan.reward->concurrency()) : 0,
      .live = &live};
  settings.workers[role::broadcaster] = {};
  settings.workers[role::generator].model = ship(plan.policy.source, /*with_weights=*/config.lora.rank > 0);
  const RewardSettings reward = whole_reward(config);
  settings.workers[role::reward].files = describe_files(reward_files(reward), scripts_of(reward));
  settings.workers[role::policy].model = ship(plan.policy.source, /*with_weights=*/true);
  if (plan.reference) settings.workers[role::policy].reference = ship(plan.reference->source, /*with_weights=*/true);
  if (plan.critic) settings.workers[role::critic].model = ship(plan.critic->source, /*with_weights=*/true);
  if (plan.teacher) settings.workers[role::teacher].model = ship(plan.teacher->source, /*with_weights=*/true);
  for (auto& [role, worker] : settings.workers) worker.role = role;
  for (const std::string role : trainer_roles) {
    const TrainerConfig& trainer = trainer_of(config, role);
    const bool sharded = trainer.engine == sharded_engine;
    settings.layouts[role] = {.tensor_parallel = static_cast<std::size_t>(trainer.tensor_parallel), .sharded = sharded};
    if (sharded && trainer.chooses_engine) spdlog::info("the {} is sharded, since its replicas would not fit", role);
  }
  return settings;
}

class ClusterDeployment final : public Deployment {
 public:
  ClusterDeployment(const RunPlan& plan, const DeploymentSettings& settings, LiveRun& live)
      : network_(settings.network) {
    live.report({.role = role::controller, .host = host_name(), .pid = ::getpid(), .state = "running"});
    supervisor_ = actor_system().add(spawn_supervisor(actor_system().system(), supervisor_settings(plan, live)));
    const std::string address = network_.publish(supervisor_);
    network_.route_through(std::make_shared<TensorExchange>(settings.network), NetworkActorSystem::Side::controller);
    network_.report_unsendable([supervisor = supervisor_.address()](const std::string& cause) {
      caf::anon_send(caf::actor_cast<SupervisorActor>(supervisor), Failure{.role = role::controller, .cause = cause});
    });
    spdlog::info("the controller listens on {}", address);
    caf::anon_send(supervisor_, LaunchNodes{make_launcher({.cluster = plan.config.cluster,
                                                           .controller = address,
                                                           .keys = settings.network.keys,
                                                           .keys_file = settings.keys_file,
                                                           .logs = settings.logs})});
  }

  ~ClusterDeployment() override {
    const Stopwatch waiting;
    ask_until_settled(ReleaseNodes{.all = true}, [&] { return waiting.seconds() > shutdown_grace_seconds; });
    actor_system().end(supervisor_);
  }

  ClusterDeployment(const ClusterDeployment&) = delete;
  ClusterDeployment& operator=(const ClusterDeployment&) = delete;

  ActorSystem& actor_system() override { return network_.actor_system(); }

  std::optional<TrainResult> start(Actors& actors, const std::stop_token& stop) override {
    const ClusterStatus status = ask_until_settled(AwaitRoles{}, [&] { return stop.stop_requested(); });
    if (status.settled && !status.failure) {
      actors = status.actors;
      incarnation_ = status.incarnation;
      return std::nullopt;
    }
    TrainResult ended{.ending = Ending::stopped};
    if (status.failure) mark_failed(ended, *status.failure);
    return ended;
  }

  [[nodiscard]] std::int64_t incarnation() const override { return incarnation_; }

  bool recover(Failure& failure) override {
    const ClusterStatus status = ask_until_settled(DiagnoseFailure{failure}, [] { return false; });
    if (status.failure) failure = *status.failure;
    return status.can_recover;
  }

  void shutdown() override {
    ask_until_settled(ReleaseNodes{}, [] { return true; });
  }

  [[nodiscard]] bool is_inline() const override { return false; }

 private:
  template <class Request, class GiveUp>
  ClusterStatus ask_until_settled(const Request& request, const GiveUp& give_up) {
    const caf::scoped_actor self(actor_system().system());
    for (ClusterStatus status;; std::this_thread::sleep_for(poll_interval)) {
      self->request(supervisor_, caf::infinite, request)
          .receive([&](ClusterStatus& answer) { status = std::move(answer); },
                   [&](caf::error& error) {
                     status = {.settled = true,
                               .failure = to_failure(actor_system().system(), role::controller, error)};
                   });
      if (status.settled || give_up()) return status;
    }
  }

  NetworkActorSystem network_;
  SupervisorActor supervisor_;
  std::int64_t incarnation_ = 0;
};

}  // namespace

std::unique_ptr<Deployment> cluster_deployment(const RunPlan& plan, const DeploymentSettings& settings, LiveRun& live) {
  return std::make_unique<ClusterDeployment>(plan, settings, live);
}

}  // namespace troupe
