#include "pipelines/runs.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "engines/comm/transfer_error.h"
#include "engines/support/files.h"
#include "pipelines/checkpoints/run_checkpoints.h"
#include "pipelines/cluster/node_plan.h"
#include "pipelines/config/changes.h"
#include "pipelines/config/render.h"
#include "pipelines/final_model.h"
#include "pipelines/monitor/run_monitor.h"
#include "pipelines/run_engines.h"
#include "pipelines/run_files.h"
#include "pipelines/run_recorder.h"
#include "pipelines/sft_pipeline.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

RunOutcome controller_failure(const std::string& cause, std::int64_t step) {
  return {.ending = Ending::failed, .role = "controller", .cause = cause, .step = step};
}

void publish_ending(LiveRun& live, const RunOutcome& outcome) {
  live.update([&](RunStatus& status) {
    status.step = outcome.step;
    status.state = outcome.ending == Ending::done ? "done" : outcome.ending == Ending::stopped ? "stopped" : "failed";
    if (outcome.ending == Ending::failed) status.failure = describe_failure(outcome);
  });
}

/// The weights may be in a process that has died. A checkpoint of the same step serves as well.
void export_version(const RunFolder& folder, const RunPlan& plan, const WeightSnapshot& weights,
                    RunCheckpoints& checkpoints) try {
  export_final_model(folder, plan, *weights.tensors);
} catch (const TransferError&) {
  const std::shared_ptr<const NamedTensors> saved = checkpoints.policy_weights(weights.version);
  if (!saved) throw;
  export_final_model(folder, plan, *saved);
}

void export_model(const RunFolder& folder, const RunPlan& plan, RunCheckpoints& checkpoints, TrainingResult& result) {
  RunOutcome& outcome = result.outcome;
  const WeightSnapshot weights = std::exchange(outcome.weights, {});
  if (outcome.step == 0 || !weights.tensors || weights.version != outcome.step) return;
  spdlog::info("saving the model of step {}", outcome.step);
  try {
    export_version(folder, plan, weights, checkpoints);
    result.model = folder.model();
  } catch (const std::exception& error) {
    std::string problem = fmt::format("the model of step {} cannot be exported: {}", outcome.step, error.what());
    if (!result.checkpoint.empty()) problem += "; " + result.checkpoint.string() + " serves as a model too";
    if (outcome.ending == Ending::failed) {
      spdlog::warn(problem);
    } else {
      outcome = controller_failure(problem, outcome.step);
    }
  }
}

/// One launch in a folder that is ready. The monitor outlives the company, and so leaves the workers' last states.
TrainingResult launch(const RunFolder& folder, const RunPlan& plan, const Network& network, RunCheckpoints& checkpoints,
                      RunObserver& observer, const std::stop_token& stop) {
  const Config& config = plan.config;
  const KeysFile keys(folder.keys(), network.keys);
  LiveRun live;
  const std::unique_ptr<RunObserver> monitor = monitor_run(folder.path(), network, live, observer);
  try {
    const bool is_sft = config.kind == RunKind::sft;
    RunRecorder recorder(folder, is_sft ? LogSamples::none : config.log_samples, monitor ? *monitor : observer,
                         config.tensorboard);
    checkpoints.keep_in_step(recorder);
    const std::unique_ptr<Company> company =
        make_company(plan, {.network = network, .keys_file = folder.keys(), .logs = folder.logs()}, live);
    TrainingResult result;
    const RunServices services{.checkpoints = &checkpoints, .live = &live, .stop = stop};
    result.outcome = is_sft ? run_sft(plan, *company, recorder, services)
                            : run_rl(config.rl, *company, plan.data, recorder, services);
    result.checkpoint = checkpoints.newest();
    result.initial_evaluation = recorder.initial_evaluation();

    // The first cause is told at once, since an export takes long and may be killed.
    const bool failed = result.outcome.ending == Ending::failed;
    if (failed) spdlog::error(describe_failure(result.outcome));
    export_model(folder, plan, checkpoints, result);
    if (!failed && result.outcome.ending == Ending::failed) spdlog::error(describe_failure(result.outcome));
    publish_ending(live, result.outcome);
    return result;
  } catch (const InputError& error) {
    publish_ending(live, controller_failure(error.what(), live.status().step));
    throw;
  } catch (const std::exception& error) {
    const RunOutcome failure = controller_failure(error.what(), live.status().step);
    spdlog::error(describe_failure(failure));
    publish_ending(live, failure);
    return {.outcome = failure, .checkpoint = checkpoints.newest()};
  }
}

EvalOutcome run_rl_evaluation(const RunPlan& plan) {
  const Config& config = plan.config;
  const std::shared_ptr<EngineMaker> maker = planned_engines(plan);
  const RlEngines engines{.inference = maker->make_inference_engine(), .reward = maker->make_reward()};
  // A model that is split over GPUs may fit none of them whole.
  const Placement loaded =
      config.generator.tensor_parallel > 1 ? Placement{.dtype = config.placement.dtype} : config.placement;
  const WeightSnapshot weights{.tensors = load_policy(plan.policy.source, loaded, config.rl.seed)};
  return run_evaluation(config.rl.eval, config.rl.seed, engines, plan.data.eval, weights, {}, plan.data.episodes);
}

}  // namespace

std::string describe_failure(const RunOutcome& outcome) {
  return fmt::format("the {} failed on {}: {}", outcome.role, outcome.host.empty() ? host_name() : outcome.host,
                     outcome.cause);
}

TrainingResult train_in_folder(const RunPlan& plan, const TrainingOptions& options, RunObserver& observer) {
  const Config& config = plan.config;
  const Network network = controller_network(config.cluster);
  RunCheckpoints checkpoints(fs::absolute(config.run_dir) / run_checkpoints_folder, plan);
  std::vector<std::string> warnings = options.warnings;
  std::optional<fs::path> earlier_model;
  const std::string resolved = render_config(config);
  std::vector<std::string> changes;
  const RunFolder::ResumeCheck check_resume = [&](const RunFolder& earlier) {
    Findings findings;
    if (!checkpoints.check_resume(findings)) {
      earlier_model = place_for_earlier_model(earlier);
      findings.warn(config.place("run.dir"), "run.dir", "has no checkpoint, so the run starts again");
    }
    findings.report();
    warnings.insert(warnings.end(), findings.warnings().begin(), findings.warnings().end());
    if (fs::is_regular_file(earlier.config())) changes = changed_settings(read_file(earlier.config()), resolved);
  };
  RunFolder folder(config.run_dir, resolved, options.resume ? check_resume : nullptr);

  const LogFile log(folder.log(), warnings);
  // An override that was left off would otherwise go back to its default unseen.
  if (!changes.empty()) spdlog::info("changed since the launch before: {}", fmt::join(changes, ", "));
  if (earlier_model) {
    if (fs::exists(folder.path() / "adapter"))
      fs::rename(folder.path() / "adapter", earlier_model->string() + "-adapter");
    fs::rename(folder.model(), *earlier_model);
    spdlog::info("the model of the launch before is now {}", earlier_model->string());
  }
  spdlog::info("training {} for {} steps in {}", config.model_path, config.rl.steps, config.run_dir);
  const std::stop_callback on_stop(
      options.stop, [] { spdlog::info("saving, then stopping; a second Ctrl-C or SIGTERM exits at once"); });
  try {
    TrainingResult result = launch(folder, plan, network, checkpoints, observer, options.stop);
    if (result.outcome.ending == Ending::stopped && result.outcome.step == 0) folder.discard();
    return result;
  } catch (const InputError&) {
    folder.discard();
    throw;
  }
}

Metrics evaluate_model(const RunPlan& plan) {
  const EvalOutcome outcome = plan.config.kind == RunKind::sft ? run_sft_evaluation(plan) : run_rl_evaluation(plan);
  if (outcome.run.ending != Ending::done) throw std::runtime_error(describe_failure(outcome.run));
  return outcome.metrics;
}

}  // namespace troupe
