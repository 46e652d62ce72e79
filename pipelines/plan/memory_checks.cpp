#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>

#include "engines/support/memory.h"
#include "pipelines/config/placement.h"
#include "pipelines/launch/slurm.h"
#include "pipelines/plan/memory_estimate.h"

namespace troupe {
namespace {

std::int64_t swap_bytes() {
  struct sysinfo machine{};
  return ::sysinfo(&machine) == 0 ? static_cast<std::int64_t>(machine.totalswap * machine.mem_unit) : 0;
}

void check_allocation(const Config& config, Diagnostics& diagnostics) {
  const char* const allocated = std::getenv("SLURM_JOB_NUM_NODES");
  if (allocated == nullptr || std::strtoll(allocated, nullptr, 10) >= slurm_host_count(config)) return;
  diagnostics.refuse(config.place("cluster.pools"), "cluster.pools",
                     fmt::format("take {} hosts, and this Slurm allocation has {}; ask for more, or use fewer",
                                 slurm_host_count(config), allocated));
}

void check_this_host(const Config& config, const RunEstimate& run, Diagnostics& diagnostics) {
  MemoryEstimate memory;
  for (const auto& [host, held] : run.hosts) {
    if (is_this_host(config.cluster, host)) memory += held;
  }
  const std::int64_t available = available_memory_bytes();
  // Processes share the libraries, which are most of the program's memory, but each one still adds some of its own.
  const std::int64_t least = memory.least() + memory.program / 8;
  if (least > available + swap_bytes() && config.policy.is_built_in()) {
    diagnostics.refuse(
        config.place("model.path"), "model.path",
        fmt::format("its workers, with their weights, gradients and moments, take {:.1f} GiB on this host, "
                    "which has {:.1f}; choose "
                    "a smaller model or fewer workers, or place them on other hosts",
                    in_gib(least), in_gib(available)));
  } else if (memory.peak() > available) {
    diagnostics.warn(
        config.place("model.path"), "model.path",
        fmt::format("the run may take {:.1f} GiB on this host, which has {:.1f}; `troupe check` shows what for",
                    in_gib(memory.peak()), in_gib(available)));
  }
}

void check_gpus(const Config& config, const RunEstimate& run, Diagnostics& diagnostics) {
  const std::int64_t size = run.hardware.gpu_bytes;
  if (size == 0) {
    diagnostics.warn(config.place("cluster.device_memory_gb"), "cluster.device_memory_gb",
                     "is not given and this host has no GPU, so whether the run fits is not known; give it");
    return;
  }
  const auto describe = [&](const auto& gpu, std::int64_t bytes) {
    return fmt::format("{:.1f} GiB on GPU {} of {} ({}), which has {:.1f}", in_gib(bytes), gpu.first.second,
                       describe_host(gpu.first.first), fmt::join(gpu.second.roles, ", "), in_gib(size));
  };
  const auto least = [](const auto& gpu) { return gpu.second.memory.least() + gpu.second.memory.program; };
  const auto peak = [](const auto& gpu) { return gpu.second.memory.peak(); };
  const auto& heaviest = *std::ranges::max_element(run.gpus, {}, least);
  const auto& fullest = *std::ranges::max_element(run.gpus, {}, peak);
  if (least(heaviest) > size && config.policy.is_built_in()) {
    diagnostics.refuse(config.place("model.path"), "model.path",
                       "its weights, gradients and moments take " + describe(heaviest, least(heaviest)) +
                           "; shard it over more workers, raise tensor_parallel, set offload, or train an adapter");
  } else if (peak(fullest) > size) {
    diagnostics.warn(config.place("model.path"), "model.path",
                     "the run may take " + describe(fullest, peak(fullest)) + "; `troupe check` shows what for");
  }
}

}  // namespace

void check_placement(const RunPlan& plan, Diagnostics& diagnostics) {
  const Config& config = plan.config;
  if (config.cluster.launcher == LauncherKind::slurm) check_allocation(config, diagnostics);
  const RunEstimate run = estimate_run(plan);
  check_this_host(config, run, diagnostics);
  if (!run.gpus.empty()) check_gpus(config, run, diagnostics);
}

}  // namespace troupe
