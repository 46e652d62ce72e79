#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "apps/console/run_argument.h"
#include "apps/terminal.h"
#include "pipelines/monitor/monitor_files.h"

namespace troupe {
namespace {

using Row = std::array<std::string, 10>;

std::string worker_table(const Pulse& pulse) {
  std::vector<Row> rows = {{"ROLE", "RANK", "HOST", "PID", "STATE", "RESTARTS", "VERSION", "QUEUE", "BUSY", "DOING"}};
  for (const WorkerStatus& worker : pulse.status.workers) {
    const RoleStatus& work = worker.work;
    const std::size_t index = rows.size() - 1;
    const bool runs = worker.state == "running";
    const bool computes = work.busy_seconds > 0.0 && index < pulse.busy.size();
    rows.push_back({worker.role, std::to_string(worker.rank), worker.host, std::to_string(worker.pid), worker.state,
                    std::to_string(worker.restarts), work.version < 0 ? "-" : std::to_string(work.version),
                    runs ? std::to_string(work.pending) : "-",
                    computes ? fmt::format("{:.0f}%", 100 * pulse.busy[index]) : "-", runs ? work.activity : "-"});
  }
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) table += fmt::format("{:{}}  ", row[i], widths[i]);
    table += row.back() + "\n";
  }
  return table;
}

std::string describe(const Pulse& pulse, const std::string& address) {
  const RunStatus& status = pulse.status;
  std::string text = fmt::format("{}, step {}", status.state, status.step);
  if (status.steps > 0) text += fmt::format(" of {}", status.steps);
  if (!address.empty()) text += ", at " + address;
  text += "\n";
  if (!status.failure.empty()) text += status.failure + "\n";
  if (!status.stall.empty()) text += status.stall + "\n";
  return status.workers.empty() ? text : text + "\n" + worker_table(pulse);
}

int show_run(const Arguments& arguments) {
  RunLink run = open_run(arguments);
  const Pulse pulse = run.look();
  print_result(arguments.contains("--json") ? status_json(pulse, run.address()) : describe(pulse, run.address()));
  return 0;
}

}  // namespace

Subcommand status_subcommand() {
  return {.name = "status",
          .help = "Show a run's state and its workers",
          .parameters = {run_parameter(),
                         {.name = "--json", .help = "Print one JSON object", .is_flag = true},
                         keys_parameter()},
          .run = show_run};
}

}  // namespace troupe
