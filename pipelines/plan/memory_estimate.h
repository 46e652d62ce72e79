#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pipelines/plan/role_memory.h"

namespace troupe {

struct ProcessEstimate {
  NodePlan process;
  MemoryEstimate memory;  ///< Host memory.
  std::map<std::int64_t, MemoryEstimate> gpus;
};

struct GpuEstimate {
  std::vector<std::string> roles;  ///< One for each worker on it.
  MemoryEstimate memory;
};

struct RunEstimate {
  Hardware hardware;
  std::vector<ProcessEstimate> processes;  ///< The controller's, then each node.
  std::map<std::string, MemoryEstimate> hosts;
  std::map<std::pair<std::string, std::int64_t>, GpuEstimate> gpus;  ///< By host and number.
  /// Replaces `generator.kv_cache_gb: auto`, if a generator shares a GPU whose size is known.
  std::optional<double> kv_cache_gb;
  double kv_cache_share = 1;  ///< On GPUs: the KV cache, over what a full batch of the longest responses would fill.
};

/// On CPUs, the KV cache's automatic budget assumes hosts like this one.
RunEstimate estimate_run(const RunPlan& plan);

/// True if all the estimate's inputs are valid, even if the weights are missing or do not fit.
bool can_estimate(const RunPlan& plan, const Diagnostics& diagnostics);

/// The config as the workers get it, with what the estimate has decided in place of `auto`.
Config workers_config(const RunPlan& plan);

/// Resolves `engine: auto`: a trainer is sharded (FSDP) if one of its GPUs, or this host, could not hold the run
/// otherwise.
void choose_engines(RunPlan& plan);

/// Resolves each AutoSize to one that the estimate lets into the devices' free memory.
void choose_sizes(RunPlan& plan);

/// Refuses a run that a GPU, this machine's memory or this Slurm allocation cannot hold, and warns of one that may not
/// fit.
void check_placement(const RunPlan& plan, Diagnostics& diagnostics);

/// The trainers' layouts, a table of the processes with their devices and memory, and each host's and GPU's total.
std::string describe_placement(const RunPlan& plan);

inline double in_gib(std::int64_t bytes) {
  return static_cast<double>(bytes) / bytes_per_gib;
}

inline std::string describe_host(const std::string& host) {
  return host.empty() ? "this host" : host;
}

}  // namespace troupe
