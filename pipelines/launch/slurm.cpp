#include "pipelines/launch/slurm.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <sstream>
#include <string_view>

#include "pipelines/config/config.h"
#include "pipelines/config/node_plan.h"
#include "pipelines/config/render.h"
#include "pipelines/launch/launch_script.h"

namespace troupe {
namespace {

/// Runs its arguments as an orphan in the same process group, and exits with their status. To end a job, Slurm may send
/// SIGTERM to every descendant of its script, and srun answers that by killing its step before the run has saved.
constexpr const char* as_orphan = R"sh(exec 3<&0 4>&1; )sh"
                                  R"sh(status=$({ "$@" <&3 >&4 3<&- 4>&-; echo $?; } &); exit "${status:-1}")sh";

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

bool asks_for_memory(const std::vector<std::string>& options) {
  const auto asks = [](const std::string& option) {
    return option == "--mem" || option.starts_with("--mem=") || option.starts_with("--mem-per");
  };
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return std::ranges::any_of(options, asks) || is_set("SBATCH_MEM_PER_NODE") || is_set("SBATCH_MEM_PER_CPU") ||
         is_set("SBATCH_MEM_PER_GPU");
}

/// Counts the GPUs in a list such as gpu:a100:2(IDX:0-1),gpu:1(IDX:2,4), or gpu(CNT:2) where GPUs have no device files.
std::int64_t gpus_in(const std::string& resources) {
  std::int64_t count = 0;
  std::istringstream items("," + resources);
  for (std::string item; std::getline(items, item, ')');) {
    if (!item.starts_with(",gpu:") && !item.starts_with(",gpu(")) continue;
    const std::size_t colon = item.rfind(':', item.find("(IDX"));
    if (colon != std::string::npos) count += std::strtoll(item.c_str() + colon + 1, nullptr, 10);
  }
  return count;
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
  if (std::ranges::none_of(options, asks_for_cores)) {
    command.emplace_back("--exclusive");
    // That gives every core and GPU, but only the default memory.
    if (!asks_for_memory(options)) command.emplace_back("--mem=0");
  }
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

HostGpus allocated_gpus() try {
  const char* const job = std::getenv("SLURM_JOB_ID");
  if (job == nullptr) return {};
  HostGpus gpus;
  std::istringstream lines(output_of({"scontrol", "--details", "show", "job", job}));
  // Neighbouring hosts with equal resources have one line: Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:2(IDX:0-1)
  for (std::string line; std::getline(lines, line);) {
    std::string hosts;
    std::istringstream(line) >> hosts;
    // The id of an array's last task names the whole array.
    if (hosts.starts_with("JobId=") && !gpus.empty()) break;
    if (hosts.starts_with("JobId=") && hosts != fmt::format("JobId={}", job)) {
      while (std::getline(lines, line) && !line.empty()) continue;
    }
    const std::size_t resources = line.find(" GRES=");
    if (!hosts.starts_with("Nodes=") || resources == std::string::npos) continue;
    const std::string names = output_of({"scontrol", "show", "hostnames", hosts.substr(hosts.find('=') + 1)});
    gpus.insert(gpus.end(), std::ranges::count(names, '\n') + 1, gpus_in(line.substr(line.find('=', resources) + 1)));
  }
  return std::reduce(gpus.begin(), gpus.end()) > 0 ? gpus : HostGpus();
} catch (const std::runtime_error& error) {
  spdlog::warn("the job's GPUs on each host are not known, so Slurm chooses those of each step: {}", error.what());
  return {};
}

CommandLine step_command(const std::string& name, const std::string& host, const HostGpus& gpus) {
  CommandLine command = {"/bin/sh", "-c", std::string(ignore_stop_signals) + as_orphan, "srun", "env"};
  // srun would read what the whole job asked for as the request of this one task on one host.
  for (const char* variable :
       {"GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK", "GPU_BIND", "NTASKS_PER_GPU", "CPUS_PER_GPU",
        "TRES_PER_TASK", "TRES_BIND", "MEM_PER_CPU", "MEM_PER_GPU", "MEM_PER_NODE"}) {
    command.insert(command.end(), {"-u", fmt::format("SLURM_{}", variable)});
  }
  const std::string place = host.substr(1);
  command.insert(command.end(),
                 {"srun", "--overlap", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mem=0", "--export=ALL",
                  "--mpi=none", "--cpu-bind=none", "--job-name=" + name, "--relative=" + place});
  // Slurm's controller would do the same for a step that names no GPUs. It refuses --gres=gpu:N where hosts have
  // unequal numbers of GPUs.
  if (const std::size_t index = std::stoul(place); index < gpus.size()) {
    command.push_back(gpus[index] == 0 ? "--gres=none" : fmt::format("--gpus={}", gpus[index]));
  }
  return command;
}

}  // namespace troupe
