#include "apps/console/worker_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace troupe {

std::vector<std::string> worker_table(const Pulse& pulse) {
  using Row = std::array<std::string, 9>;
  std::vector<Row> rows = {{"WORKER", "STATE", "VERSION", "QUEUE", "BUSY", "RESTARTS", "HOST", "PID", "DOING"}};
  for (const WorkerStatus& worker : pulse.status.workers) {
    const RoleStatus& work = worker.work;
    const std::size_t index = rows.size() - 1;
    const bool runs = worker.state == "running";
    const bool computes = work.busy_seconds > 0.0 && index < pulse.busy.size();
    const std::string since = work.seconds >= 2.0 ? fmt::format(", {:.0f} s", work.seconds) : "";
    rows.push_back({fmt::format("{} {}", worker.role, worker.rank), worker.state,
                    work.version < 0 || !runs ? "-" : std::to_string(work.version),
                    runs ? std::to_string(work.pending) : "-",
                    computes ? fmt::format("{:.0f}%", 100 * pulse.busy[index]) : "-", std::to_string(worker.restarts),
                    worker.host, std::to_string(worker.pid), runs ? work.activity + since : "-"});
  }
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i + 1 < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    line += row.back();
  }
  return lines;
}

}  // namespace troupe
