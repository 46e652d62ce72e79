#include "pipelines/monitor/run_link.h"

#include <algorithm>
#include <utility>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/support/host_name.h"
#include "pipelines/monitor/line_file.h"
#include "pipelines/monitor/monitor_files.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string parse_address(const std::string& run) {
  const std::string place = run.starts_with("tcp://") ? run.substr(6) : run;
  const std::size_t colon = place.rfind(':');
  const std::string port = colon == std::string::npos ? "" : place.substr(colon + 1);
  const bool is_port = !port.empty() && port.size() <= 5 && port.find_first_not_of("0123456789") == std::string::npos &&
                       std::stoi(port) > 0 && std::stoi(port) <= 65535;
  if (!is_port || colon == 0 || place.find('/') != std::string::npos) {
    throw InputError(run + ": no such folder; give a run's folder, or its address as HOST:PORT");
  }
  return "tcp://" + place;
}

RunKeys read_keys(const fs::path& file) {
  const std::string text = read_file(file);
  try {
    return RunKeys::parse(text);
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

std::int64_t last_recorded_step(const fs::path& folder) {
  const LineFile file(folder / "metrics.jsonl");
  const double step = number_in_line(file.line_at(file.line_start(file.size() - 1)), "\"step\"").value_or(0.0);
  return static_cast<std::int64_t>(std::clamp(step, 0.0, 1e15));
}

/// The last known status of a run that no longer answers.
Pulse silenced(Pulse pulse, const char* state, std::string reason) {
  pulse.status.state = state;
  pulse.status.stall.clear();
  pulse.status.failure.clear();
  (has_ended(state) ? pulse.status.failure : pulse.status.stall) = std::move(reason);
  for (WorkerStatus& worker : pulse.status.workers) worker.state = run_state::unknown;
  return pulse;
}

}  // namespace

RunLink::RunLink(const std::string& run, const std::optional<std::string>& keys_file) {
  if (keys_file) given_keys_ = read_keys(*keys_file);
  std::error_code ignored;
  if (!fs::exists(run, ignored)) {
    address_ = parse_address(run);
    client_ = connect_to_monitor(address_, given_keys_);
    return;
  }
  folder_ = run;
  if (!fs::exists(folder_ / "config.yaml", ignored)) {
    throw InputError(run + ": is not a run's folder, which holds config.yaml; give the folder that run.dir names");
  }
  folder_records_ = folder_records(folder_);
}

Pulse RunLink::look() {
  last_ = has_folder() ? look_in_folder() : look_at_address();
  return *last_;
}

Timeline RunLink::timeline() {
  return has_folder() && !(last_ && is_live(last_->status.state)) ? read_timeline(folder_) : client_->timeline();
}

CommandReply RunLink::command(const Command& command) {
  const RunStatus status = look().status;
  if (is_live(status.state)) return client_->command(command);
  return {.text = "the run takes no commands, since its state is " + status.state +
                  (status.stall.empty() ? "" : ": " + status.stall)};
}

Pulse RunLink::look_at_address() {
  if (last_ && has_ended(last_->status.state)) return *last_;
  try {
    return client_->pulse();
  } catch (const NoAnswer& error) {
    const std::string silence = error.what();
    if (last_) return silenced(*last_, run_state::unresponsive, silence + "; it is frozen, cut off or gone");
    throw NoAnswer(silence + "; check that the run is live at that address, and " +
                   (given_keys_ ? "that the keys are from its latest start" : "give its keys.json with --keys"));
  }
}

Pulse RunLink::look_in_folder() {
  const std::optional<FoundAddress> found = read_address(folder_);
  if (!found) {
    disconnect();
    Pulse saved = saved_pulse();
    if (has_ended(saved.status.state)) return saved;
    return silenced(std::move(saved), run_state::unknown, "the folder holds no last status, and no live run's address");
  }
  const MonitorAddress& monitor = found->monitor;
  const std::string process = "process " + std::to_string(monitor.pid) + " on " + monitor.host;
  if (is_dead(*found)) {
    disconnect();
    return silenced(saved_pulse(), run_state::killed, process + " is gone; go on with troupe train --resume");
  }
  if (monitor.host != host_name() && monitor.address.starts_with("tcp://127.")) {
    return silenced(saved_pulse(), run_state::unresponsive, process + " listens only to that host; ask from there");
  }
  try {
    if (monitor.address != address_ || monitor.pid != pid_) {
      std::optional<RunKeys> keys = given_keys_;
      if (monitor.encrypted && !keys) keys = read_keys(folder_ / "keys.json");
      client_ = connect_to_monitor(monitor.address, monitor.encrypted ? keys : std::nullopt);
      address_ = monitor.address;
      pid_ = monitor.pid;
    }
    return client_->pulse();
  } catch (const NoAnswer& error) {
    const std::optional<FoundAddress> now = read_address(folder_);
    if (!now || is_dead(*now) || now->monitor.pid != monitor.pid) return look_in_folder();
    return silenced(saved_pulse(), run_state::unresponsive, process + " is not answering: " + error.what());
  } catch (const InputError&) {
    if (!read_address(folder_)) return look_in_folder();  // The run has just ended, and removed its keys.
    throw;
  }
}

Pulse RunLink::saved_pulse() {
  Pulse pulse = read_status(folder_).value_or(Pulse{});
  if (has_ended(pulse.status.state) && !fs::exists(folder_ / monitor_file::address)) return pulse;
  if (last_ && last_->seconds > pulse.seconds) pulse = *last_;
  pulse.status.step = last_recorded_step(folder_);
  return pulse;
}

void RunLink::disconnect() {
  client_.reset();
  address_.clear();
}

}  // namespace troupe
