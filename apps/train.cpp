#include <spdlog/spdlog.h>

#include "apps/commands.h"
#include "apps/progress.h"
#include "apps/signals.h"
#include "apps/terminal.h"
#include "pipelines/run_folder.h"
#include "pipelines/runs.h"

namespace troupe {
namespace {

int exit_status_of(const RunOutcome& outcome) {
  if (outcome.ending == Ending::done) return exit_status::done;
  if (outcome.ending == Ending::failed) return exit_status::failed;
  return outcome.step > 0 ? exit_status::stopped_and_saved : StopOnSignal::exit_status();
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
  const Config& config = plan.config;
  if (!findings.refused("run.dir")) {
    if (const auto problem = run_folder_problem(config.run_dir))
      findings.refuse(config.place("run.dir"), "run.dir", *problem);
  }
  findings.report();
  fetch_weights(plan);

  const StopOnSignal stop;
  ProgressDisplay progress(config.rl.steps);
  const TrainingResult result = train_in_folder(plan, findings.warnings(), progress, stop.token());
  std::string summary = progress.finish();
  if (!result.model.empty())
    summary += fmt::format("model of step {}: {}\n", result.outcome.step, result.model.string());
  print_summary(summary);
  return exit_status_of(result.outcome);
}

}  // namespace troupe
