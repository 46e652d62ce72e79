#include "pipelines/cluster/slurm.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <string_view>

#include "pipelines/cluster/launch_script.h"
#include "pipelines/cluster/node_plan.h"
#include "pipelines/config/config.h"
#include "pipelines/config/render.h"

namespace troupe {
namespace {

/// Slurm expands the % in a file name, unless the name holds a backslash, which then escapes.
std::string literal_file_name(const std::string& path) {
  const char special = path.find('\\') == std::string::npos ? '%' : '\\';
  std::string pattern;
  for (const char letter : path) pattern.append(letter == special ? 2 : 1, letter);
  return pattern;
}

bool variable_is(const char* name, std::string_view expected) {
  const char* const value = std::getenv(name);
  return value != nullptr && value == expected;
}

bool asks_for_cores(const std::string& option) {
  return option.starts_with("-c") || option.starts_with("--cpus-per") || option.starts_with("--mincpus") ||
         option == "-s" || option.starts_with("--oversubscribe");
}

/// The config travels in the script, so that editing its file does not change a job that is still queued.
std::string batch_script(const Config& config, bool resume) {
  return fmt::format("#!/bin/sh\n{}set -- --resume\nexec {} \"$@\" <<'END_OF_CONFIG'\n{}END_OF_CONFIG\n",
                     resume ? "" : R"([ "${SLURM_RESTART_COUNT:-0}" = 0 ] || )",
                     shell_command(config.cluster.program, {"train", "/dev/stdin"}), render_config(config));
}

}  // namespace

bool must_submit(const Config& config) {
  return config.cluster.launcher == LauncherKind::slurm && std::getenv("SLURM_JOB_ID") == nullptr;
}

std::string submit_to_slurm(const Config& config, bool resume) {
  const std::vector<std::string>& options = config.cluster.slurm_options;
  const std::filesystem::path log = std::filesystem::absolute(config.run_dir) / "logs/slurm.log";
  std::filesystem::create_directories(log.parent_path());
  // The signal goes to the controller alone, which then saves. The user's options come last, and so win.
  CommandLine command = {"sbatch",
                         "--parsable",
                         "--job-name=troupe",
                         fmt::format("--nodes={}", slurm_host_count(config)),
                         "--ntasks-per-node=1",
                         "--signal=B:TERM@120",
                         "--output=" + literal_file_name(log),
                         "--open-mode=append"};
  // Slurm's default is one core on each host.
  if (std::ranges::none_of(options, asks_for_cores)) command.emplace_back("--exclusive");
  command.insert(command.end(), options.begin(), options.end());
  const std::string answer = output_of(command, batch_script(config, resume));
  std::string job = answer.substr(0, answer.find(';'));
  spdlog::info("submitted Slurm job {}, for {}", job, config.run_dir);
  return job;
}

bool on_first_allocated_host() {
  return variable_is("SLURM_NODEID", "0");
}

std::int64_t slurm_host_count(const Config& config) {
  std::int64_t count = 1;
  for (const NodePlan& node : plan_nodes(config)) {
    count = std::max<std::int64_t>(count, std::stoll(node.host.substr(1)) + 1);
  }
  return count;
}

std::vector<std::string> allocated_hosts() {
  const char* const names = std::getenv("SLURM_JOB_NODELIST");
  if (names == nullptr || (on_first_allocated_host() && variable_is("SLURM_JOB_NUM_NODES", "1"))) return {};
  std::istringstream addresses(
      output_of({"sinfo", "--all", "--noheader", "--Node", fmt::format("--nodes={}", names), "--format=%o"}));
  return {std::istream_iterator<std::string>(addresses), std::istream_iterator<std::string>()};
}

CommandLine step_command(const std::string& name, const std::string& host) {
  return {"srun",         "--overlap",  "--nodes=1",       "--ntasks=1",         "--ntasks-per-node=1",
          "--export=ALL", "--mpi=none", "--cpu-bind=none", "--job-name=" + name, "--relative=" + host.substr(1)};
}

}  // namespace troupe
