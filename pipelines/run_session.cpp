#include "pipelines/run_session.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <tuple>
#include <utility>

#include "engines/network/transfer_error.h"
#include "engines/support/plural.h"
#include "pipelines/checkpoints/final_model.h"
#include "pipelines/config/changes.h"
#include "pipelines/config/render.h"
#include "pipelines/launch/addresses.h"
#include "pipelines/monitor/run_monitor.h"
#include "pipelines/run_folder/launch_record.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void publish_ending(LiveRun& live, const TrainResult& result) {
  live.update([&](RunStatus& status) {
    status.step = result.step;
    status.state = result.ending == Ending::done ? "done" : result.ending == Ending::stopped ? "stopped" : "failed";
    if (result.ending == Ending::failed) status.failure = result.failure;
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

}  // namespace

RunSession::Launch::Launch(const RunFolder& folder, const Network& network, RunObserver& observer,
                           bool saves_on_suspend)
    : keys(folder.keys(), network.keys), monitor(monitor_run(folder.path(), network, live, observer)) {
  if (saves_on_suspend) suspension.emplace(live);
}

RunSession::RunSession(const RunPlan& plan, bool resume, std::vector<std::string> warnings, const TrainOptions& options)
    : plan_(plan),
      stop_(options.stop),
      observer_(options.observer != nullptr ? *options.observer : nobody_),
      network_(controller_network(plan.config.cluster)),
      checkpoints_(plan) {
  open_folder(resume, std::move(warnings));
  on_stop_.emplace(stop_, +[] { spdlog::info("saving, then stopping; a second Ctrl-C or SIGTERM exits at once"); });
  try {
    if (!was_submitted(plan.config)) remember_launch(folder_->path(), plan.config);
    if (earlier_model_) {
      move_model(*folder_, *earlier_model_);
      spdlog::info("the model of the launch before is now {}", with_real_paths(*earlier_model_));
    }
    launch_.emplace(*folder_, network_, observer_, options.saves_on_suspend);
  } catch (const InputError& error) {
    refuse(error);
  } catch (const std::system_error& error) {
    throw std::runtime_error(with_real_paths(error.what()));
  }
}

void RunSession::open_folder(bool resume, std::vector<std::string> warnings) {
  const Config& config = plan_.config;
  const std::string resolved = render_config(with_sizes_fixed(config));
  std::vector<std::string> changes;
  const RunFolder::ResumeCheck check_resume = [&](const RunFolder& earlier) {
    Diagnostics diagnostics;
    checkpoints_.keep_in(earlier.checkpoints());
    if (!checkpoints_.check_resume(diagnostics)) {
      earlier_model_ = place_for_earlier_model(earlier);
      diagnostics.warn(config.place("run.dir"), "run.dir", "has no checkpoint, so the run starts again");
    }
    diagnostics.report();
    warnings.insert(warnings.end(), diagnostics.warnings().begin(), diagnostics.warnings().end());
    changes = changed_settings(last_launch_config(earlier.path()), resolved);
  };
  folder_.emplace(config.run_dir, resolved, resume ? check_resume : nullptr);
  checkpoints_.keep_in(folder_->checkpoints());
  log_.emplace(folder_->log(), warnings);
  if (!changes.empty()) spdlog::info("changed since the launch before: {}", fmt::join(changes, ", "));
  if (const auto kept = remembered_keys(config); !kept.empty()) {
    spdlog::info("as on an earlier command line: {}", fmt::join(kept, ", "));
  }
  spdlog::info("training {} for {} in {}", config.model_path, plural(config.rl.steps, "step"), config.run_dir);
}

std::unique_ptr<Deployment> RunSession::deploy() {
  const Config& config = plan_.config;
  launch_->recorder.emplace(*folder_, is_supervised(config.kind) ? LogSamples::none : config.log_samples,
                            *launch_->monitor, config.tensorboard);
  checkpoints_.keep_in_step(*launch_->recorder);
  if (config.wandb) launch_->wandb.emplace(folder_->location(), folder_->location() / "logs" / "wandb.log");
  launch_->live.update([&](RunStatus& status) { status.steps = config.rl.steps; });
  return make_deployment(plan_,
                         {.network = network_, .keys_file = with_real_paths(folder_->keys()), .logs = folder_->logs()},
                         launch_->live);
}

RunServices RunSession::services() {
  return {.checkpoints = &checkpoints_, .live = &launch_->live, .observer = &observer(), .stop = stop_};
}

TrainResult RunSession::finish(TrainResult result) {
  result.checkpoint = with_real_paths(checkpoints_.newest());
  result.saved = result.step > 0 && checkpoints_.newest_step() == result.step;
  result.best_checkpoint = with_real_paths(checkpoints_.best());
  result.initial_evaluation = launch_->recorder->initial_evaluation();
  std::tie(result.evaluated_step, result.latest_evaluation) = launch_->recorder->latest_evaluation();
  // The failure is logged first, since an export takes long and may be killed.
  if (result.ending == Ending::failed) spdlog::error(result.failure);
  export_model(result);
  publish_ending(launch_->live, result);
  return result;
}

void RunSession::export_model(TrainResult& result) {
  const WeightSnapshot weights = std::exchange(result.weights, {});
  if (result.step == 0 || !weights.tensors || weights.version != result.step) return;
  spdlog::info("saving the model of step {}", result.step);
  try {
    // Trainers that failed may have corrupt weights, so these never replace an earlier export.
    const bool is_doubtful = result.ending == Ending::failed && !result.saved && fs::exists(folder_->model());
    const fs::path model = is_doubtful ? place_beside_model(*folder_, result.step) : folder_->model();
    export_version(model, plan_, weights, checkpoints_);
    result.model = with_real_paths(model);
  } catch (const std::exception& error) {
    std::string problem = fmt::format("the model of step {} cannot be exported: {}", result.step, error.what());
    if (!result.checkpoint.empty()) problem += "; " + result.checkpoint.string() + " serves as a model too";
    if (result.ending == Ending::failed) {
      spdlog::warn(with_real_paths(problem));
    } else {
      mark_failed(result, {.role = role::controller, .cause = problem});
      spdlog::error(result.failure);
    }
  }
}

TrainResult RunSession::fail(const std::exception_ptr& exception) {
  TrainResult result{.step = launch_->live.status().step, .checkpoint = with_real_paths(checkpoints_.newest())};
  const auto publish = [&](const std::exception& error) {
    mark_failed(result, {.role = role::controller, .cause = error.what()});
    publish_ending(launch_->live, result);
  };
  try {
    std::rethrow_exception(exception);
  } catch (const InputError& error) {
    publish(error);
    refuse(error);
  } catch (const std::exception& error) {
    publish(error);
    spdlog::error(result.failure);
  }
  return result;
}

void RunSession::close(const TrainResult& result) {
  launch_.reset();
  if (result.ending == Ending::stopped && result.step == 0) folder_->discard();
}

void RunSession::refuse(const InputError& error) {
  const std::string problem = with_real_paths(error.what());
  launch_.reset();
  folder_->discard();
  throw InputError(problem);
}

}  // namespace troupe
