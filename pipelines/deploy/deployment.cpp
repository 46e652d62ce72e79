#include "pipelines/deploy/deployment.h"

#include <fmt/format.h>

#include "actors/runtime/live_run.h"
#include "engines/support/host_name.h"
#include "engines/support/open_folder.h"
#include "pipelines/deploy/cluster_deployment.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/deploy/inline_deployment.h"

namespace troupe {

std::unique_ptr<Deployment> make_deployment(const RunPlan& plan, const DeploymentSettings& settings, LiveRun& live) {
  if (plan.config.cluster.launcher != LauncherKind::in_process) return cluster_deployment(plan, settings, live);
  const RoleSet role_set{.samples = !is_supervised(plan.config.kind),
                         .critic = plan.critic.has_value(),
                         .scores = plan.config.has_reward(),
                         .teacher = plan.teacher.has_value()};
  return plan.compose ? inline_deployment(plan.compose, role_set) : inline_deployment(planned_engines(plan), role_set);
}

void mark_failed(TrainResult& result, Failure cause) {
  cause.cause = with_real_paths(cause.cause);
  result.ending = Ending::failed;
  result.failure =
      fmt::format("the {} failed on {}: {}", cause.role, cause.host.empty() ? host_name() : cause.host, cause.cause);
  result.cause = std::move(cause);
}

}  // namespace troupe
