#include "pipelines/job.h"

#include <utility>

#include "pipelines/deploy/engines.h"
#include "pipelines/deploy/node_program.h"
#include "pipelines/launch/slurm.h"
#include "pipelines/plan/sft_plan.h"
#include "pipelines/rl.h"
#include "pipelines/run_folder/launch_record.h"
#include "pipelines/run_folder/run_folder.h"
#include "pipelines/run_session.h"
#include "pipelines/supervised.h"

namespace troupe {
namespace {

void check_folder(const Config& config, bool resume, Diagnostics& diagnostics) {
  if (diagnostics.refused("run.dir")) return;
  // A locked folder is checked later, when the lock is taken, so that the error can name the live run.
  const bool lenient = resume || !run_lock_holder(config.run_dir).empty();
  if (const auto problem = lenient ? resume_folder_problem(config.run_dir) : run_folder_problem(config.run_dir)) {
    diagnostics.refuse(config.place("run.dir"), "run.dir", *problem);
  }
}

void check_launcher(const RunPlan& plan) {
  const ClusterConfig& cluster = plan.config.cluster;
  if (cluster.launcher == LauncherKind::in_process) return;
  if (plan.compose) {
    throw InputError("cluster.launcher: composed actors run in one process; give inline, or set actor_factories()");
  }
  if (!program_can_be_node && !cluster.program) {
    throw InputError("cluster.launcher: this program cannot be a node; run troupe::main, or give cluster.program");
  }
}

/// The loop that the run's kind asks for.
MakeDriver pipeline_of(const RunPlan& plan, RunSession& session) {
  return [&plan, &session](std::optional<Checkpoint> from) -> std::shared_ptr<Driver> {
    RunObserver& observer = session.observer();
    DriverStart start{.saves = true, .from = std::move(from)};
    if (!start.from) start.trainers = session.checkpoints().starting_point();
    start.lacks_evaluation = start.from && start.from->step != session.evaluated_step();
    if (is_supervised(plan.config.kind)) return supervised_pipeline(plan, sft_settings(plan.config), observer, start);
    return std::make_shared<RlPipeline>(plan.config.rl, plan.data, plan.critic.has_value(), observer, start);
  };
}

}  // namespace

struct Job::Parts {
  RunPlan plan;
  RunFolderUse folder = RunFolderUse::create;
  std::vector<std::string> warnings;
  bool has_weights = false;
};

Job::Job(const std::filesystem::path& config, const std::vector<std::string>& overrides, RunFolderUse folder) {
  Diagnostics diagnostics;
  RunPlan plan = plan_run(folder == RunFolderUse::resume ? read_resumed_config(config, overrides, diagnostics)
                                                         : read_config(config, overrides, Purpose::train, diagnostics),
                          Purpose::train, diagnostics);
  if (plan.config.kind == RunKind::serve) throw InputError("run.kind: this is a server's config; use troupe serve");
  if (folder != RunFolderUse::none) check_folder(plan.config, folder == RunFolderUse::resume, diagnostics);
  diagnostics.report();
  parts_ =
      std::make_unique<Parts>(Parts{.plan = std::move(plan), .folder = folder, .warnings = diagnostics.warnings()});
}

Job::~Job() = default;

std::int64_t Job::steps() const {
  return parts_->plan.config.rl.steps;
}

const PromptSource& Job::prompts() const {
  if (!parts_->plan.data.train) throw InputError("a supervised job has examples, and no prompts");
  return *parts_->plan.data.train;
}

const TextCodec& Job::text() const {
  return *parts_->plan.policy.text;
}

void Job::fetch_weights() {
  if (!parts_->has_weights) troupe::fetch_weights(parts_->plan);
  parts_->has_weights = true;
}

TrainResult Job::train(const TrainOptions& options) {
  if (parts_->folder == RunFolderUse::none) throw InputError("a job with RunFolderUse::none cannot train");
  RunPlan& plan = parts_->plan;
  plan.compose = options.compose;
  check_launcher(plan);
  fetch_weights();
  const bool resume = parts_->folder == RunFolderUse::resume;
  if (must_submit(plan.config)) {
    remember_launch(plan.config.run_dir, plan.config);
    return {.slurm_job = submit_to_slurm(plan.config, resume)};
  }

  RunSession session(plan, resume, parts_->warnings, options);
  TrainResult result;
  try {
    const std::unique_ptr<Deployment> deployment = session.deploy();
    result = session.finish(run_driver(*deployment, pipeline_of(plan, session), session.services()));
  } catch (const std::exception&) {
    result = session.fail(std::current_exception());
  }
  session.close(result);
  return result;
}

std::shared_ptr<Reward> Job::make_reward() {
  return planned_engines(parts_->plan)->make_reward();
}

std::shared_ptr<InferenceEngine> Job::make_inference_engine() {
  fetch_weights();
  return planned_engines(parts_->plan)->make_inference_engine();
}

std::shared_ptr<TrainingEngine> Job::make_policy() {
  fetch_weights();
  return planned_engines(parts_->plan)->make_policy();
}

std::shared_ptr<TrainingEngine> Job::make_critic() {
  fetch_weights();
  return planned_engines(parts_->plan)->make_critic();
}

std::shared_ptr<TrainingEngine> Job::make_reference() {
  fetch_weights();
  return planned_engines(parts_->plan)->make_reference();
}

std::shared_ptr<TrainingEngine> Job::make_teacher() {
  fetch_weights();
  return planned_engines(parts_->plan)->make_teacher();
}

}  // namespace troupe
