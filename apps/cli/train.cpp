#include <spdlog/spdlog.h>

#include "apps/cli/commands.h"
#include "apps/cli/signals.h"
#include "apps/console/progress.h"
#include "apps/console/terminal.h"
#include "pipelines/job.h"

namespace troupe {
namespace {

/// A run that was told to stop exits 0, so that a script which requeues on 75 leaves it stopped.
int exit_status_of(const TrainResult& result, bool signalled) {
  if (result.ending == Ending::failed) return exit_status::failed;
  if (result.ending == Ending::done || !signalled) return exit_status::done;
  return result.saved ? exit_status::stopped_and_saved : StopOnSignal::exit_status();
}

/// The model is already saved, so a closed pipe must not change the exit status.
void print_summary(const std::string& summary) {
  try {
    print_result(summary);
  } catch (const std::system_error& error) {
    spdlog::warn(error.what());
  }
}

}  // namespace

int train_command(const ConfigArguments& arguments) {
  Job job(arguments.file, arguments.overrides, arguments.resume ? RunFolderUse::resume : RunFolderUse::create);
  job.fetch_weights();  // Until here a signal ends the program at once, as there is nothing to save.

  const StopOnSignal stop;
  ProgressDisplay progress(job.steps());
  const TrainResult result = job.train({.observer = &progress, .stop = stop.token(), .saves_on_suspend = true});
  if (!result.slurm_job.empty()) {
    print_result(result.slurm_job + "\n");
    return exit_status::done;
  }
  std::string summary = progress.finish(result);
  if (!result.model.empty()) summary += fmt::format("model of step {}: {}\n", result.step, result.model.string());
  if (!result.best_checkpoint.empty() && result.best_checkpoint != result.checkpoint)
    summary += fmt::format("best by evaluation: {}\n", result.best_checkpoint.string());
  if (result.ending != Ending::done && !result.checkpoint.empty())
    summary += fmt::format("--resume goes on from {}\n", result.checkpoint.string());
  print_summary(summary);
  return exit_status_of(result, stop.token().stop_requested());
}

}  // namespace troupe
