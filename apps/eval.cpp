#include "apps/commands.h"
#include "apps/terminal.h"
#include "pipelines/model_evaluation.h"
#include "pipelines/run_recorder.h"

namespace troupe {

int eval_command(const ConfigArguments& arguments) {
  Findings findings;
  RunPlan plan = plan_run(arguments.file, arguments.overrides, Purpose::evaluate, findings);
  findings.report();
  fetch_weights(plan);
  print_result(metrics_json(std::nullopt, evaluate_model(plan)));
  return exit_status::done;
}

}  // namespace troupe
