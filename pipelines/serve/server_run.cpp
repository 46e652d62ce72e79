#include "pipelines/serve/server_run.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "engines/support/open_folder.h"
#include "pipelines/config/render.h"
#include "pipelines/deploy/deployment.h"
#include "pipelines/deploy/run_driver.h"
#include "pipelines/launch/addresses.h"
#include "pipelines/monitor/run_monitor.h"
#include "pipelines/plan/server_checks.h"
#include "pipelines/serve/role_client.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void check_earlier_run(const RunFolder& earlier) {
  if (const auto problem = server_folder_problem(earlier.path())) throw InputError("run.dir: " + *problem);
}

std::int64_t last_step_in(const fs::path& metrics) {
  std::ifstream file(metrics);
  double step = 0;
  for (std::string line; std::getline(file, line);) step = std::max(step, parse_metrics(line)["step"]);
  return static_cast<std::int64_t>(step);
}

CheckpointModels served_models(const RunPlan& plan) {
  CheckpointModels models{.policy = plan.policy.source, .lora = plan.config.lora, .seed = plan.config.rl.seed};
  if (plan.critic && plan.config.critic_path) models.critic = plan.critic->source;
  return models;
}

}  // namespace

ServerRun::ServerRun(const RunPlan& plan, const std::vector<std::string>& warnings)
    : plan_(plan),
      bases_(open_bases(plan)),
      folder_(plan.config.run_dir, render_config(with_sizes_fixed(plan.config)), check_earlier_run),
      log_(folder_.log(), warnings),
      network_(controller_network(plan.config.cluster)),
      keys_(folder_.keys(), network_.keys),
      saved_(folder_.path() / "models", served_models(plan), bases_.front().name),
      last_step_(last_step_in(folder_.metrics())),
      monitor_(monitor_run(folder_.path(), network_, live_, nobody_)),
      recorder_(folder_, LogSamples::none, *monitor_, plan.config.tensorboard) {
  recorder_.rewind(last_step_, {});
  recorder_.on_rewind(last_step_);
}

TrainResult ServerRun::run(RoleClient& roles, const std::stop_token& stop, const std::function<void()>& on_ready) {
  const auto wind_down = [this, &roles] {
    live_.update([](RunStatus& status) { status.state = "stopping"; });
    roles.wind_down();
  };
  const std::stop_callback on_signal(stop, wind_down);
  const std::stop_callback on_command(live_.stop_requested(), wind_down);
  const auto lose_models = [&](const TrainResult& failed) {
    roles.disconnect(failed.failure + "; the server goes on without its models, so load a checkpoint",
                     /*for_good=*/false);
    saved_.require_unchanged_base();  // The new workers read it again.
  };
  TrainResult result;
  try {
    const std::unique_ptr<Deployment> deployment = make_deployment(
        plan_, {.network = network_, .keys_file = with_real_paths(folder_.keys()), .logs = folder_.logs()}, live_);
    result =
        run_driver(*deployment, [&](const auto& /*checkpoint*/) { return roles.make_driver(on_ready); },
                   {.live = &live_, .stop = roles.wound_down(), .stop_waiting = stop, .before_restart = lose_models});
  } catch (const InputError& error) {
    roles.disconnect(error.what(), /*for_good=*/true);
    throw;
  } catch (const std::exception& error) {
    mark_failed(result, {.role = role::controller, .cause = error.what()});
  }
  const bool failed = result.ending == Ending::failed;
  roles.disconnect(failed ? result.failure : "the server was stopped", /*for_good=*/true);
  if (failed) spdlog::error(result.failure);
  live_.update([&](RunStatus& status) {
    status.step = last_step_in(folder_.metrics());
    status.state = failed ? "failed" : "stopped";
    if (failed) status.failure = result.failure;
  });
  return result;
}

}  // namespace troupe
