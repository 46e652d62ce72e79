#include "pipelines/launch/launchers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <list>
#include <set>
#include <sstream>
#include <thread>

#include "engines/support/subprocess.h"
#include "pipelines/launch/launch_script.h"
#include "pipelines/launch/node_log.h"
#include "pipelines/launch/slurm.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// By default sshd begins to drop connections once ten are logging in.
constexpr int max_logins_per_host = 6;
/// For ssh or srun to pass a kill on.
constexpr std::chrono::seconds kill_grace{5};
constexpr std::ptrdiff_t cause_lines = 6;

std::vector<std::string> node_arguments(const LaunchSettings& settings, const NodePlan& node) {
  return {"node", "--controller", settings.controller, "--name", node.name};
}

CommandLine ssh_command(const ClusterConfig& cluster, const NodePlan& node) {
  // ssh leaves ignored signals ignored, and so outlasts one that is sent to all of the run's processes.
  CommandLine command = {"/bin/sh", "-c", std::string(ignore_stop_signals) + R"(exec ssh "$@")", "ssh"};
  // ssh keeps the first value that it is given, so the user's options come first.
  command.insert(command.end(), cluster.ssh_options.begin(), cluster.ssh_options.end());
  for (const char* option : {"BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=4", "ServerAliveCountMax=2",
                             "ControlMaster=no", "ClearAllForwardings=yes", "RemoteCommand=none"}) {
    command.insert(command.end(), {"-o", option});
  }
  command.insert(command.end(), {"-T", "--", node.host,
                                 fmt::format("exec sh -c {} {}", shell_word(script_reader), shell_word(node.name))});
  return command;
}

/// The last few lines of the output, starting at the first error among them if there is one.
std::string output_tail(const std::string& output) {
  std::vector<std::string> lines;
  std::istringstream stream(output);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(launch_banner)) {
      lines.clear();
    } else if (!line.empty()) {
      lines.push_back(line);
    }
  }
  const auto recent = lines.end() - std::min(std::ssize(lines), cause_lines);
  const auto error =
      std::find_if(recent, lines.end(), [](const std::string& line) { return line.starts_with("error: "); });
  if (error != lines.end()) error->erase(0, std::strlen("error: "));
  return fmt::format("{}", fmt::join(error == lines.end() ? recent : error, lines.end(), "\n  "));
}

/// As in a shell, the status of a process that a signal killed is this plus the signal.
constexpr int killed_by = 128;

std::string describe_status(int status) {
  constexpr int not_found = 127;
  if (status == not_found) return "could not find a command (see cluster.program and cluster.setup)";
  const char* const signal = status > killed_by ? ::sigabbrev_np(status - killed_by) : nullptr;
  return signal != nullptr ? fmt::format("was killed by SIG{}", signal) : fmt::format("exited with status {}", status);
}

/// One start of one node, through a shell here, ssh or srun.
class Launch {
 public:
  Launch(const LaunchSettings& settings, const NodePlan& node, std::int64_t number, const HostGpus& slurm_gpus)
      : name_(node.name),
        host_(node.host),
        through_(host_.empty() ? LauncherKind::local : settings.cluster.launcher),
        log_file_(settings.logs / (node.name + ".log")) {
    const ClusterConfig& cluster = settings.cluster;
    if (through_ == LauncherKind::ssh) {
      command_ = ssh_command(cluster, node);
    } else {
      if (through_ == LauncherKind::slurm) command_ = step_command(name_, host_, slurm_gpus);
      command_.insert(command_.end(), {"/bin/sh", "-c", script_reader, name_});
    }
    std::vector<std::string> arguments = node_arguments(settings, node);
    arguments.insert(arguments.end(), {"--launch", std::to_string(number)});
    if (settings.keys) arguments.insert(arguments.end(), {"--keys", "-"});
    const bool own_program = host_.empty() && cluster.launcher != LauncherKind::local;
    script_ = launch_script(cluster, shell_command(own_program ? std::nullopt : cluster.program, arguments),
                            settings.keys ? settings.keys->line() : "", number);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] bool waiting() const { return !process_ && !killed(); }
  [[nodiscard]] bool killed() const { return killed_at_.has_value(); }

  void begin() {
    fs::create_directories(log_file_.parent_path());
    log_ = std::make_unique<NodeLog>(log_file_);
    const Descriptor output = log_->take_writer();
    Pipe input = pipe_holding(script_);
    process_ = std::make_unique<Subprocess>(
        SubprocessSettings{.command = command_, .streams = {input.reader.get(), output.get(), output.get()}});
    input_ = std::move(input.writer);
  }

  bool logging_in() {
    if (!process_ || through_ != LauncherKind::ssh || logged_in_) return false;
    logged_in_ = log_->tail().find(launch_banner) != std::string::npos;
    return !logged_in_;
  }

  void kill() {
    if (killed()) return;
    killed_at_ = Clock::now();
    if (!process_) return;
    input_.close();
    // srun cancels its step on SIGTERM, and would leave it running on SIGKILL.
    process_->signal(through_ == LauncherKind::slurm ? SIGTERM : SIGKILL);
    process_->signal(SIGCONT);
  }

  bool ended() {
    if (!process_) return killed();
    if (killed_at_ && Clock::now() - *killed_at_ > kill_grace) process_->signal(SIGKILL);
    if (!process_->poll()) return false;
    process_->signal(SIGKILL);  // Whatever it left behind must not outlive it.
    return true;
  }

  std::string cause() {
    constexpr int ssh_error = 255;
    const ExitStatus exit = process_->poll().value();
    const int status = exit.signal != 0 ? killed_by + exit.signal : exit.code;
    const std::string words = output_tail(log_->tail());
    return (through_ == LauncherKind::ssh && status == ssh_error ? "ssh failed" : describe_status(status)) +
           (words.empty() ? "" : ": " + words);
  }

 private:
  std::string name_;
  std::string host_;
  LauncherKind through_;
  fs::path log_file_;
  CommandLine command_;
  std::string script_;
  std::unique_ptr<NodeLog> log_;
  Descriptor input_;  ///< The script kills its node when this closes.
  std::unique_ptr<Subprocess> process_;
  bool logged_in_ = false;
  std::optional<Clock::time_point> killed_at_;
};

class ProcessLauncher final : public Launcher {
 public:
  explicit ProcessLauncher(LaunchSettings settings)
      : settings_(std::move(settings)),
        slurm_gpus_(settings_.cluster.launcher == LauncherKind::slurm ? allocated_gpus() : HostGpus()) {}

  ~ProcessLauncher() override {
    for (Launch& launch : launches_) launch.kill();
    for (Launch& launch : launches_) {
      while (!launch.ended()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  void start(const NodePlan& node, std::int64_t launch) override {
    kill(node.name);
    Launch next(settings_, node, launch, slurm_gpus_);
    if (logins(node.host) < max_logins_per_host) next.begin();
    launches_.push_back(std::move(next));
  }

  void kill(const std::string& name) override {
    for (Launch& launch : launches_) {
      if (launch.name() == name) launch.kill();
    }
  }

  std::vector<NodeExit> take_exits() override {
    std::vector<NodeExit> exits;
    launches_.remove_if([&](Launch& launch) {
      if (!launch.ended()) return false;
      if (!launch.killed()) exits.push_back({.name = launch.name(), .cause = launch.cause()});
      return true;
    });
    for (Launch& launch : launches_) {
      if (!launch.waiting() || logins(launch.host()) >= max_logins_per_host) continue;
      try {
        launch.begin();
      } catch (const std::system_error& error) {
        exits.push_back({.name = launch.name(), .cause = error.what()});
        launch.kill();
      }
    }
    return exits;
  }

 private:
  int logins(const std::string& host) {
    int count = 0;
    for (Launch& launch : launches_) count += launch.host() == host && launch.logging_in() ? 1 : 0;
    return count;
  }

  LaunchSettings settings_;
  HostGpus slurm_gpus_;
  std::list<Launch> launches_;
};

class ManualLauncher final : public Launcher {
 public:
  explicit ManualLauncher(LaunchSettings settings) : settings_(std::move(settings)) {}

  void start(const NodePlan& node, std::int64_t /*launch*/) override {
    std::vector<std::string> arguments = node_arguments(settings_, node);
    if (settings_.keys) arguments.insert(arguments.end(), {"--keys", fs::absolute(settings_.keys_file).string()});
    const std::string command =
        shell_command(settings_.cluster.program, arguments) + (node.host.empty() ? "" : " # on " + node.host);
    if (!started_.insert(node.name).second) {
      spdlog::warn("{} must be started again: {}", node.name, command);
    } else if (started_.size() == 1) {
      spdlog::info("waiting for the nodes; start each with its command, which is on standard output");
    }
    std::fputs((command + "\n").c_str(), stdout);
    std::fflush(stdout);
  }

  /// The process is the user's. It exits by itself once the controller has dropped it.
  void kill(const std::string& /*name*/) override {}

  std::vector<NodeExit> take_exits() override { return {}; }
  [[nodiscard]] bool starts_nodes() const override { return false; }

 private:
  LaunchSettings settings_;
  std::set<std::string> started_;
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(const LaunchSettings& settings) {
  if (settings.cluster.launcher == LauncherKind::manual) return std::make_unique<ManualLauncher>(settings);
  return std::make_unique<ProcessLauncher>(settings);
}

}  // namespace troupe
