#include <fmt/format.h>
#include <fmt/ranges.h>

#include "apps/cli/run_argument.h"
#include "apps/console/terminal.h"
#include "apps/console/worker_table.h"
#include "pipelines/monitor/diagnosis.h"
#include "pipelines/monitor/monitor_files.h"

namespace troupe {
namespace {

/// The bottleneck and training warnings. A failure to read the metrics is only a warning, so the status still prints.
std::string advice(RunLink& run, const Pulse& pulse) try {
  if (!run.has_folder() && !is_live(pulse.status.state)) return "";
  const History history = run.records().history("");
  std::string text = pulse.status.failure.empty() && pulse.status.stall.empty() ? bottleneck(pulse, history) : "";
  if (!text.empty()) text += "\n";
  for (const std::string& warning : training_warnings(history)) text += "warning: " + warning + "\n";
  return text;
} catch (const std::runtime_error& error) {
  return fmt::format("warning: {}\n", error.what());
}

std::string describe_run(RunLink& run, const Pulse& pulse) {
  const RunStatus& status = pulse.status;
  std::string text = fmt::format("{}, step {}", status.state, status.step);
  if (status.steps > 0) text += fmt::format(" of {}", status.steps);
  if (!run.address().empty()) text += ", at " + run.address();
  text += "\n";
  if (!status.failure.empty()) text += status.failure + "\n";
  if (!status.stall.empty()) text += status.stall + "\n";
  text += advice(run, pulse);
  return status.workers.empty() ? text : fmt::format("{}\n{}\n", text, fmt::join(worker_table(pulse), "\n"));
}

int show_run(const Arguments& arguments) {
  RunLink run = open_run(arguments);
  const Pulse pulse = run.look();
  print_result(arguments.contains("--json") ? status_json(pulse, run.address()) : describe_run(run, pulse));
  return 0;
}

}  // namespace

Subcommand status_subcommand() {
  return {.name = "status",
          .help = "Show a run's state, its bottleneck and its workers",
          .parameters = {run_parameter(),
                         {.name = "--json", .help = "Print one JSON object", .is_flag = true},
                         keys_parameter()},
          .run = show_run};
}

}  // namespace troupe
