#include "pipelines/plan/hardware.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>
#include <set>

#include "engines/devices/devices.h"
#include "engines/inference/paged_engine.h"
#include "pipelines/config/placement.h"
#include "pipelines/launch/slurm.h"

namespace troupe {
namespace {

bool keeps_to_this_host(const ClusterConfig& cluster) {
  return cluster.launcher != LauncherKind::slurm && cluster.launcher != LauncherKind::manual &&
         named_hosts(cluster).empty();
}

/// The config key that decides a role's devices.
std::string devices_key(const Config& config, const std::string& role) {
  if (lists_devices(config.cluster, role)) return "cluster.pools";
  return role == "generator" ? "generator.tensor_parallel" : "run.device";
}

std::vector<WorkerSlot> slots_here(const Config& config) {
  std::vector<WorkerSlot> slots;
  for (const NodePlan& process : plan_processes(config)) {
    if (!is_this_host(config.cluster, process.host)) continue;
    std::ranges::copy_if(process.slots, std::back_inserter(slots),
                         [](const WorkerSlot& slot) { return !slot.devices.empty(); });
  }
  return slots;
}

/// Over the GPUs that the run's workers take.
std::int64_t least_free_here(const Config& config) {
  std::optional<std::int64_t> least;
  for (const WorkerSlot& slot : slots_here(config)) {
    for (const std::int64_t gpu : gpus_of(config, slot, gpu_count())) {
      if (gpu >= gpu_count()) continue;
      const std::int64_t free = free_memory_bytes({.device = DeviceKind::cuda, .index = gpu});
      least = std::min(least.value_or(free), free);
    }
  }
  return least.value_or(0);
}

void check_gpus_here(const Config& config, const std::vector<WorkerSlot>& slots, Diagnostics& diagnostics) {
  std::set<std::pair<std::string, std::int64_t>> taken;
  std::set<std::string> crowded;
  for (const WorkerSlot& slot : slots) {
    const std::string key = devices_key(config, slot.role);
    try {
      for (const std::int64_t gpu : take_devices(config, slot).devices) {
        if (!taken.emplace(slot.role, gpu).second) crowded.insert(slot.role + ".workers");
      }
    } catch (const InputError& error) {
      if (!diagnostics.refused(key)) diagnostics.refuse(config.place(key), key, error.what());
    }
  }
  for (const std::string& key : crowded) {
    diagnostics.warn(
        config.place(key), key,
        fmt::format("some share a GPU, of the {} on this host, which is slower than one to a GPU", gpu_count()));
  }
}

bool asks_for_cpu_sampler(const Config& config) {
  return config.generator.quantization != Quantization::none && !config.cluster.device_memory_gb;
}

void check_cpu_here(const Config& config, const std::vector<WorkerSlot>& slots, Diagnostics& diagnostics) {
  const bool samples_here = std::ranges::any_of(slots, [](const WorkerSlot& slot) { return slot.role == "generator"; });
  if (samples_here && asks_for_cpu_sampler(config) && !can_quantize(config.placement)) {
    diagnostics.refuse(config.place("generator.quantization"), "generator.quantization",
                       "int8 needs the AVX2 or AVX-512 kernels; give none");
  }
}

void check_sampling(const Config& config, const Hardware& hardware, Diagnostics& diagnostics) {
  if (!hardware.on_gpu()) return;
  if (config.generator.quantization != Quantization::none) {
    diagnostics.refuse(config.place("generator.quantization"), "generator.quantization",
                       "int8 is for a CPU; give none, or set run.device to cpu");
  }
  if (config.rl.deterministic) {
    diagnostics.warn(config.place("run.deterministic"), "run.deterministic",
                     "on a GPU a response depends on its batch, so runs may still differ");
  }
}

/// Two NCCL groups that one process drives at once can start their kernels in different orders, and so deadlock.
bool joins_two_groups(const Config& config) {
  const auto has_ranks = [&](const std::string& role) {
    return std::ranges::count(trainer_roles, role) > 0 && worker_count(config, role) > 1;
  };
  return std::ranges::any_of(config.cluster.colocate,
                             [&](const auto& group) { return std::ranges::count_if(group, has_ranks) > 1; });
}

constexpr const char* two_groups_problem =
    "on GPUs, a policy, a critic or a teacher that has several workers cannot share processes with another; place them "
    "in "
    "one pool, and they share its GPUs";

void warn_of_gpu_keys(const Config& config, Diagnostics& diagnostics) {
  const auto warn = [&](const std::string& key, const std::string& text) {
    diagnostics.warn(config.place(key), key, text);
  };
  for (const std::string role : trainer_roles) {
    if (worker_count(config, role) > 0 && trainer_of(config, role).offload != Offload::none) {
      warn(role + ".offload", "saves nothing on a CPU, whose memory is the host's");
    }
  }
  if (config.cluster.device_memory_gb) warn("cluster.device_memory_gb", "has no effect: this run computes on the CPU");
}

}  // namespace

Hardware expected_hardware(const Config& config) {
  const std::optional<double> given = config.cluster.device_memory_gb;
  Hardware hardware{.placement = config.placement};
  if (!keeps_to_this_host(config.cluster)) {
    const bool on_gpu = config.device ? config.device == DeviceKind::cuda : given || gpu_count() > 0;
    hardware.placement = {.device = on_gpu ? DeviceKind::cuda : DeviceKind::cpu,
                          .dtype = config.dtype.value_or(on_gpu ? ComputeType::bf16 : ComputeType::fp32)};
  }
  if (!hardware.on_gpu()) return hardware;
  if (given) {
    hardware.gpu_bytes = static_cast<std::int64_t>(*given * bytes_per_gib);
  } else if (gpu_count() > 0) {
    hardware.gpu_bytes =
        keeps_to_this_host(config.cluster) ? least_free_here(config) : device_memory_bytes(hardware.placement);
  }
  return hardware;
}

bool is_this_host(const ClusterConfig& cluster, const std::string& host) {
  return cluster.launcher != LauncherKind::manual && (host.empty() || (host == "#0" && on_first_allocated_host()));
}

std::vector<NodePlan> plan_processes(const Config& config) {
  std::vector<NodePlan> processes = {
      {.name = "controller", .host = controller_host(config.cluster), .slots = {{.role = "controller"}}}};
  if (config.cluster.launcher != LauncherKind::in_process) {
    std::ranges::move(plan_nodes(config), std::back_inserter(processes));
    return processes;
  }
  for (const char* role : node_roles) {
    if (worker_count(config, role) == 0) continue;
    WorkerSlot& slot = processes.front().slots.emplace_back(WorkerSlot{.role = role});
    if (holds_model(config, role)) slot.devices = gpus_of(config, slot, 0);
  }
  return processes;
}

std::vector<std::int64_t> gpus_of(const Config& config, const WorkerSlot& slot, std::int64_t gpus) {
  std::vector<std::int64_t> devices = slot.devices;
  if (devices.empty()) {
    devices.resize(devices_per_worker(config, slot.role));
    std::iota(devices.begin(), devices.end(), 0);
  } else if (gpus > 0 && !lists_devices(config.cluster, slot.role)) {
    for (std::int64_t& device : devices) device %= gpus;
  }
  return devices;
}

WorkerDevices take_devices(const Config& config, const WorkerSlot& slot) {
  const Placement first = choose_placement(config.device, config.dtype);
  if (first.device != DeviceKind::cuda) return {.placement = first, .devices = gpus_of(config, {.role = slot.role}, 0)};
  WorkerDevices taken{.devices = gpus_of(config, slot, gpu_count())};
  if (std::ssize(taken.devices) > gpu_count()) {
    throw InputError(fmt::format("a generator takes {0} GPUs, and its host has {1}; give at most {1}",
                                 taken.devices.size(), gpu_count()));
  }
  for (const std::int64_t gpu : taken.devices | std::views::reverse) {
    taken.placement = choose_placement(config.device, config.dtype, gpu);
  }
  return taken;
}

void check_gpu_slot(const Config& config, const WorkerSlot& slot) {
  if ((slot.role == "critic" || slot.role == "teacher") && joins_two_groups(config)) {
    throw InputError(fmt::format("cluster.colocate: {}", two_groups_problem));
  }
  if (slot.role == "generator" && !config.generator.kv_cache_gb && !slot.devices.empty() &&
      gpus_of(config, slot, gpu_count()) != slot.devices) {
    throw InputError(fmt::format(
        "a generator must share one of this host's {} GPUs, and its KV cache would leave the others no room; set "
        "generator.kv_cache_gb, or list the pools' devices",
        gpu_count()));
  }
}

void use_gpu_sizes(GeneratorConfig& generator) {
  if (generator.max_batch.is_auto) generator.max_batch.value = 256;
  if (generator.prefill_tokens.is_auto) generator.prefill_tokens.value = 8192;
}

void settle_hardware(Config& config, Diagnostics& diagnostics) {
  if (diagnostics.refused("run.device") || diagnostics.refused("run.dtype") || diagnostics.refused("cluster")) return;
  if (!config.device && asks_for_cpu_sampler(config)) {
    config.device = DeviceKind::cpu;
    if (gpu_count() > 0) {
      diagnostics.warn(config.place("generator.quantization"), "generator.quantization",
                       "int8 is for a CPU, so this run leaves the GPU unused");
    }
  }
  if (const std::vector<WorkerSlot> slots = slots_here(config); !slots.empty()) {
    try {
      config.placement = choose_placement(config.device, config.dtype);
    } catch (const InputError& error) {
      std::string problem = error.what();
      if (const std::string key = "run.device: "; problem.starts_with(key)) problem.erase(0, key.size());
      diagnostics.refuse(config.place("run.device"), "run.device", problem);
      return;
    }
    if (config.placement.device == DeviceKind::cuda) {
      check_gpus_here(config, slots, diagnostics);
    } else {
      check_cpu_here(config, slots, diagnostics);
    }
  }
  const Hardware hardware = expected_hardware(config);
  if (hardware.on_gpu()) use_gpu_sizes(config.generator);
  if (!is_supervised(config.kind)) check_sampling(config, hardware, diagnostics);
  if (hardware.on_gpu() && joins_two_groups(config)) {
    diagnostics.refuse(config.place("cluster.colocate"), "cluster.colocate", two_groups_problem);
  }
  // With `auto`, other hosts may have GPUs that the controller does not know of.
  if (!hardware.on_gpu() && (config.device || keeps_to_this_host(config.cluster)))
    warn_of_gpu_keys(config, diagnostics);
}

}  // namespace troupe
