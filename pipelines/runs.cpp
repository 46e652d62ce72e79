#include "pipelines/runs.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "engines/network/transfer_error.h"
#include "pipelines/checkpoints/final_model.h"
#include "pipelines/checkpoints/run_checkpoints.h"
#include "pipelines/config/changes.h"
#include "pipelines/config/node_plan.h"
#include "pipelines/config/render.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/monitor/run_monitor.h"
#include "pipelines/monitor/suspension.h"
#include "pipelines/run_folder/launch_record.h"
#include "pipelines/run_folder/run_files.h"
#include "pipelines/run_folder/run_recorder.h"
#include "pipelines/sft_pipeline.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

RunOutcome controller_failure(const std::string& cause, std::int64_t step) {
  return {.ending = Ending::failed, .role = "controller", .cause = with_real_paths(cause), .step = step};
}

void publish_ending(LiveRun& live, const RunOutcome& outcome) {
  live.update([&](RunStatus& status) {
    status.step = outcome.step;
    status.state = outcome.ending == Ending::done ? "done" : outcome.ending == Ending::stopped ? "stopped" : "failed";
    if (outcome.ending == Ending::failed) status.failure = describe_failure(outcome);
  });
}

/// The weights may be in a process that has died. A checkpoint of the same step serves as well.
void export_version(const fs::path& model, const RunPlan& plan, const WeightSnapshot& weights,
                    RunCheckpoints& checkpoints) try {
  export_final_model(model, plan, *weights.tensors);
} catch (const TransferError&) {
  const std::shared_ptr<const NamedTensors> saved = checkpoints.policy_weights(weights.version);
  if (!saved) throw;
  export_final_model(model, plan, *saved);
}

void export_model(const RunFolder& folder, const RunPlan& plan, RunCheckpoints& checkpoints, TrainingResult& result) {
  RunOutcome& outcome = result.outcome;
  const WeightSnapshot weights = std::exchange(outcome.weights, {});
  if (outcome.step == 0 || !weights.tensors || weights.version != outcome.step) return;
  spdlog::info("saving the model of step {}", outcome.step);
  try {
    // Trainers that failed may have spoilt their weights, so those replace no earlier export.
    const bool is_doubtful = outcome.ending == Ending::failed && !result.saved && fs::exists(folder.model());
    const fs::path model = is_doubtful ? place_beside_model(folder, outcome.step) : folder.model();
    export_version(model, plan, weights, checkpoints);
    result.model = with_real_paths(model);
  } catch (const std::exception& error) {
    std::string problem = fmt::format("the model of step {} cannot be exported: {}", outcome.step, error.what());
    if (!result.checkpoint.empty()) problem += "; " + result.checkpoint.string() + " serves as a model too";
    if (outcome.ending == Ending::failed) {
      spdlog::warn(with_real_paths(problem));
    } else {
      outcome = controller_failure(problem, outcome.step);
    }
  }
}

/// One launch in a folder that is ready. The monitor outlives the company, and so leaves the workers' last states.
TrainingResult launch(const RunFolder& folder, const RunPlan& plan, const Network& network, RunCheckpoints& checkpoints,
                      RunObserver& observer, const TrainingOptions& options) {
  const Config& config = plan.config;
  const KeysFile keys(folder.keys(), network.keys);
  LiveRun live;
  const std::unique_ptr<RunObserver> monitor = monitor_run(folder.path(), network, live, observer);
  std::optional<SaveOnSuspend> suspension;
  if (options.saves_on_suspend) suspension.emplace(live);
  try {
    const bool is_sft = config.kind == RunKind::sft;
    RunRecorder recorder(folder, is_sft ? LogSamples::none : config.log_samples, monitor ? *monitor : observer,
                         config.tensorboard);
    checkpoints.keep_in_step(recorder);
    const std::unique_ptr<Deployment> deployment = make_deployment(
        plan, {.network = network, .keys_file = with_real_paths(folder.keys()), .logs = folder.logs()}, live);
    TrainingResult result;
    const RunServices services{.checkpoints = &checkpoints, .live = &live, .stop = options.stop};
    result.outcome = is_sft ? run_sft(plan, *deployment, recorder, services)
                            : run_rl(config.rl, *deployment, plan.data, recorder, services);
    result.outcome.cause = with_real_paths(result.outcome.cause);
    result.checkpoint = with_real_paths(checkpoints.newest());
    result.saved = result.outcome.step > 0 && checkpoints.newest_step() == result.outcome.step;
    result.best_checkpoint = with_real_paths(checkpoints.best());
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
    return {.outcome = failure, .checkpoint = with_real_paths(checkpoints.newest())};
  }
}

}  // namespace

std::string describe_failure(const RunOutcome& outcome) {
  return fmt::format("the {} failed on {}: {}", outcome.role, outcome.host.empty() ? host_name() : outcome.host,
                     with_real_paths(outcome.cause));
}

TrainingResult train_in_folder(const RunPlan& plan, const TrainingOptions& options, RunObserver& observer) {
  const Config& config = plan.config;
  const Network network = controller_network(config.cluster);
  RunCheckpoints checkpoints(plan);
  std::vector<std::string> warnings = options.warnings;
  std::optional<fs::path> earlier_model;
  const std::string resolved = render_config(config);
  std::vector<std::string> changes;
  const RunFolder::ResumeCheck check_resume = [&](const RunFolder& earlier) {
    Diagnostics diagnostics;
    checkpoints.keep_in(earlier.checkpoints());
    if (!checkpoints.check_resume(diagnostics)) {
      earlier_model = place_for_earlier_model(earlier);
      diagnostics.warn(config.place("run.dir"), "run.dir", "has no checkpoint, so the run starts again");
    }
    diagnostics.report();
    warnings.insert(warnings.end(), diagnostics.warnings().begin(), diagnostics.warnings().end());
    changes = changed_settings(last_launch_config(earlier.path()), resolved);
  };
  RunFolder folder(config.run_dir, resolved, options.resume ? check_resume : nullptr);
  checkpoints.keep_in(folder.checkpoints());

  const LogFile log(folder.log(), warnings);
  if (!changes.empty()) spdlog::info("changed since the launch before: {}", fmt::join(changes, ", "));
  if (const auto kept = remembered_keys(config); !kept.empty()) {
    spdlog::info("as on an earlier command line: {}", fmt::join(kept, ", "));
  }
  spdlog::info("training {} for {} steps in {}", config.model_path, config.rl.steps, config.run_dir);
  const std::stop_callback on_stop(
      options.stop, [] { spdlog::info("saving, then stopping; a second Ctrl-C or SIGTERM exits at once"); });
  try {
    if (!was_submitted(config)) remember_launch(folder.path(), config);
    if (earlier_model) {
      move_model(folder, *earlier_model);
      spdlog::info("the model of the launch before is now {}", with_real_paths(*earlier_model));
    }
    TrainingResult result = launch(folder, plan, network, checkpoints, observer, options);
    if (result.outcome.ending == Ending::stopped && result.outcome.step == 0) folder.discard();
    return result;
  } catch (const InputError& error) {
    const std::string problem = with_real_paths(error.what());
    folder.discard();
    throw InputError(problem);
  } catch (const std::system_error& error) {
    throw std::runtime_error(with_real_paths(error.what()));
  }
}

}  // namespace troupe
