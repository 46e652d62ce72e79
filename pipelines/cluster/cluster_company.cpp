#include "pipelines/cluster/cluster_company.h"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "actors/cluster/network_stage.h"
#include "actors/runtime/stage.h"
#include "actors/runtime/stopwatch.h"
#include "engines/comm/tensor_exchange.h"
#include "engines/rewards/reward_files.h"
#include "pipelines/cluster/memory_estimate.h"
#include "pipelines/cluster/placement.h"
#include "pipelines/cluster/shipped_files.h"
#include "pipelines/cluster/supervisor.h"
#include "pipelines/config/render.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds poll_interval{20};
/// Nodes that have not left by then are killed.
constexpr double farewell_seconds = 2.0;

ShippedModel ship(const ModelSource& model, bool with_weights) {
  return {.name = model.name,
          .files = model.files,
          .weights = with_weights ? describe_files(model.weight_files) : std::vector<ShippedFile>(),
          .random_weights = model.random_weights};
}

SupervisorSettings supervisor_settings(const RunPlan& plan, LiveRun& live) {
  const Config& config = plan.config;
  SupervisorSettings settings{
      .cluster = config.cluster,
      .nodes = plan_nodes(config),
      .config = render_config(workers_config(plan)),
      // A second batch's worth waits in the engine, to take the place of responses as they end.
      .generator_capacity = 2 * std::max(config.generator.max_batch, config.rl.rollout.samples_per_prompt),
      .reward_capacity = plan.reward ? 2 * static_cast<std::int64_t>(plan.reward->concurrency()) : 0,
      .live = &live};
  settings.parts[role::broadcaster] = {};
  settings.parts[role::generator].model = ship(plan.policy.source, /*with_weights=*/config.lora.rank > 0);
  settings.parts[role::reward].files = describe_files(reward_files(config.reward), scripts_of(config.reward));
  settings.parts[role::policy].model = ship(plan.policy.source, /*with_weights=*/true);
  if (plan.critic) settings.parts[role::critic].model = ship(plan.critic->source, /*with_weights=*/true);
  for (auto& [role, part] : settings.parts) part.role = role;
  for (const std::string role : trainer_roles) {
    const TrainerConfig& trainer = trainer_of(config, role);
    const bool sharded = trainer.engine == sharded_engine;
    settings.layouts[role] = {.tensor_parallel = static_cast<std::size_t>(trainer.tensor_parallel), .sharded = sharded};
    if (sharded && trainer.chooses_engine) spdlog::info("the {} is sharded, since its replicas would not fit", role);
  }
  return settings;
}

RunOutcome failed(const Failure& failure) {
  return {.ending = Ending::failed, .role = failure.role, .cause = failure.cause, .host = failure.host};
}

class ClusterCompany final : public Company {
 public:
  ClusterCompany(const RunPlan& plan, const CompanySettings& settings, LiveRun& live) : network_(settings.network) {
    live.report({.role = role::controller, .host = host_name(), .pid = ::getpid(), .state = "running"});
    supervisor_ = stage().add(spawn_supervisor(stage().system(), supervisor_settings(plan, live)));
    const std::string address = network_.publish(supervisor_);
    network_.route_through(std::make_shared<TensorExchange>(settings.network), NetworkStage::Side::controller);
    network_.report_unsendable([supervisor = supervisor_.address()](const std::string& cause) {
      caf::anon_send(caf::actor_cast<caf::actor>(supervisor), Failure{.role = role::controller, .cause = cause});
    });
    spdlog::info("the controller listens on {}", address);
    caf::anon_send(supervisor_, Begin{make_launcher({.cluster = plan.config.cluster,
                                                     .controller = address,
                                                     .keys = settings.network.keys,
                                                     .keys_file = settings.keys_file,
                                                     .logs = settings.logs})});
  }

  ~ClusterCompany() override {
    const Stopwatch waiting;
    ask_until_settled(Release{.all = true}, [&] { return waiting.seconds() > farewell_seconds; });
    stage().end(supervisor_);
  }

  ClusterCompany(const ClusterCompany&) = delete;
  ClusterCompany& operator=(const ClusterCompany&) = delete;

  Stage& stage() override { return network_.stage(); }

  std::optional<RunOutcome> assemble(Cast& cast, const std::stop_token& stop) override {
    const Muster muster = ask_until_settled(Assemble{}, [&] { return stop.stop_requested(); });
    if (muster.failure) return failed(*muster.failure);
    if (!muster.settled) return RunOutcome{.ending = Ending::stopped};
    cast = muster.cast;
    return std::nullopt;
  }

  bool recover(RunOutcome& failure) override {
    const Inquire inquiry{{.role = failure.role, .cause = failure.cause, .host = failure.host}};
    const Muster muster = ask_until_settled(inquiry, [] { return false; });
    if (muster.failure) {
      failure.role = muster.failure->role;
      failure.cause = muster.failure->cause;
      failure.host = muster.failure->host;
    }
    return muster.can_recover;
  }

  void dismiss() override {
    ask_until_settled(Release{}, [] { return true; });
  }

  [[nodiscard]] bool is_inline() const override { return false; }

 private:
  template <class Request, class GiveUp>
  Muster ask_until_settled(const Request& request, const GiveUp& give_up) {
    const caf::scoped_actor self(stage().system());
    for (Muster muster;; std::this_thread::sleep_for(poll_interval)) {
      self->request(supervisor_, caf::infinite, request)
          .receive([&](Muster& answer) { muster = std::move(answer); },
                   [&](caf::error& error) {
                     muster = {.settled = true, .failure = to_failure(stage().system(), role::controller, error)};
                   });
      if (muster.settled || give_up()) return muster;
    }
  }

  NetworkStage network_;
  caf::actor supervisor_;
};

}  // namespace

std::unique_ptr<Company> cluster_company(const RunPlan& plan, const CompanySettings& settings, LiveRun& live) {
  return std::make_unique<ClusterCompany>(plan, settings, live);
}

}  // namespace troupe
