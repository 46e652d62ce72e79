#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pipelines/cluster/node_plan.h"
#include "pipelines/run_plan.h"

namespace troupe {

/// In bytes, at a process's peak.
struct MemoryEstimate {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t moments = 0;
  std::int64_t reference = 0;
  std::int64_t copies = 0;  ///< Of weights on their way or pinned, and of what a checkpoint is writing.
  std::int64_t activations = 0;
  std::int64_t kv_cache = 0;
  std::int64_t program = 0;

  /// What it holds however short the samples are, and whatever is tuned.
  [[nodiscard]] std::int64_t least() const { return weights + gradients + moments + reference; }
  [[nodiscard]] std::int64_t peak() const { return least() + copies + activations + kv_cache + program; }
};

struct ProcessEstimate {
  NodePlan process;
  MemoryEstimate memory;
};

/// The controller's process, then each node. The KV cache's automatic budget assumes hosts like this one.
std::vector<ProcessEstimate> estimate_processes(const RunPlan& plan);

/// A table of the processes, with their hosts, devices and memory, and each host's total.
std::string describe_placement(const RunPlan& plan);

/// Refuses a training run that this machine's memory or this Slurm allocation cannot hold, and warns of one that may
/// not fit. It says nothing if planning has already found a mistake.
void check_placement(const RunPlan& plan, Findings& findings);

}  // namespace troupe
