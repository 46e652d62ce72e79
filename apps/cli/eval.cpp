#include "apps/cli/commands.h"
#include "apps/console/terminal.h"
#include "pipelines/model_evaluation.h"
#include "pipelines/run_folder/run_recorder.h"

namespace troupe {

int eval_command(const ConfigArguments& arguments) {
  Diagnostics diagnostics;
  RunPlan plan = plan_run(arguments.file, arguments.overrides, Purpose::evaluate, diagnostics);
  diagnostics.report();
  fetch_weights(plan);
  print_result(metrics_json(std::nullopt, evaluate_model(plan)));
  return exit_status::done;
}

}  // namespace troupe
