#include <spdlog/spdlog.h>

#include "apps/commands.h"
#include "apps/progress.h"
#include "apps/signals.h"
#include "apps/terminal.h"
#include "pipelines/cluster/slurm.h"
#include "pipelines/run_folder.h"
#include "pipelines/runs.h"

namespace troupe {
namespace {

/// A run that was told to stop exits 0, so that a script which requeues on 75 leaves it stopped.
int exit_status_of(const TrainingResult& result, bool signalled) {
  if (result.outcome.ending == Ending::failed) return exit_status::failed;
  if (result.outcome.ending == Ending::done || !signalled) return exit_status::done;
  return result.checkpoint.empty() ? StopOnSignal::exit_status() : exit_status::stopped_and_saved;
}

/// The config.yaml of a run that was moved or copied still names the place that the run came from.
void follow_moved_run(Config& config) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::absolute(config.file).lexically_normal().parent_path();
  const bool named_in_file = config.place("run.dir").starts_with(config.file + ":");
  if (!named_in_file || fs::path(config.file).filename() != run_config_file) return;
  if (std::error_code ignored; fs::is_directory(folder / run_checkpoints_folder, ignored) && holds_run(folder)) {
    config.run_dir = folder;
  }
}

void check_folder(const Config& config, bool resume, Findings& findings) {
  if (findings.refused("run.dir")) return;
  // A folder with a lock is judged once the lock is held, so that a live run can be named.
  const bool lenient = resume || !run_lock_holder(config.run_dir).empty();
  if (const auto problem = lenient ? resume_folder_problem(config.run_dir) : run_folder_problem(config.run_dir)) {
    findings.refuse(config.place("run.dir"), "run.dir", *problem);
  }
}

/// The model is safe by now, so a closed pipe does not change how the run ended.
void print_summary(const std::string& summary) {
  try {
    print_result(summary);
  } catch (const std::system_error& error) {
    spdlog::warn(error.what());
  }
}

}  // namespace

int train_command(const ConfigArguments& arguments) {
  Findings findings;
  RunPlan plan = plan_run(arguments.file, arguments.overrides, Purpose::train, findings);
  if (arguments.resume) follow_moved_run(plan.config);
  check_folder(plan.config, arguments.resume, findings);
  findings.report();
  fetch_weights(plan);
  if (must_submit(plan.config)) {
    print_result(submit_to_slurm(plan.config) + "\n");
    return exit_status::done;
  }

  const StopOnSignal stop;
  ProgressDisplay progress(plan.config.rl.steps);
  const TrainingResult result = train_in_folder(
      plan, {.resume = arguments.resume, .warnings = findings.warnings(), .stop = stop.token()}, progress);
  std::string summary = progress.finish(result.initial_evaluation);
  if (!result.model.empty())
    summary += fmt::format("model of step {}: {}\n", result.outcome.step, result.model.string());
  if (result.outcome.ending != Ending::done && !result.checkpoint.empty())
    summary += fmt::format("--resume goes on from {}\n", result.checkpoint.string());
  print_summary(summary);
  return exit_status_of(result, stop.token().stop_requested());
}

}  // namespace troupe
