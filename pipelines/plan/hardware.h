#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/ops/cpu/instruction_set.h"
#include "pipelines/config/config.h"
#include "pipelines/config/node_plan.h"

/// Maps the devices that a config asks for to those that the hosts have.
namespace troupe {

/// What the run's workers compute on, as far as the controller can tell.
struct Hardware {
  Placement placement;
  std::int64_t gpu_bytes = 0;  ///< Each GPU's free memory; 0 if that is not known.

  [[nodiscard]] bool on_gpu() const { return placement.device == DeviceKind::cuda; }
  /// The size of one number in the compute type.
  [[nodiscard]] std::int64_t value_bytes() const { return placement.dtype == ComputeType::bf16 ? 2 : 4; }
  [[nodiscard]] bool has_cpu_kernels() const { return cpu_kernels(placement) != nullptr; }
  [[nodiscard]] std::int64_t activation_bytes() const { return has_cpu_kernels() ? 4 : value_bytes(); }
};

/// Other hosts are taken to have GPUs if the config says so, gives their memory, or this host has one.
Hardware expected_hardware(const Config& config);

/// False for nodes that the user starts, which may be anywhere.
bool is_this_host(const ClusterConfig& cluster, const std::string& host);

/// The controller's process, then each node.
std::vector<NodePlan> plan_processes(const Config& config);

/// A slot's GPUs on a host that has `gpus` of them. Round-robin indices wrap round that count, unless it is 0
/// (unknown).
std::vector<std::int64_t> gpus_of(const Config& config, const WorkerSlot& slot, std::int64_t gpus);

struct WorkerDevices {
  Placement placement;
  std::vector<std::int64_t> devices;  ///< The first is the placement's.
};

/// Where a slot's worker computes in this process. Throws InputError if the host lacks a device.
WorkerDevices take_devices(const Config& config, const WorkerSlot& slot);

/// The checks that need the node's own GPUs. Throws InputError if the slot's worker cannot run there.
void check_gpu_slot(const Config& config, const WorkerSlot& slot);

/// Gives the sizes that are `auto` what suits most GPUs, for when there is no estimate to fit them to.
void use_gpu_sizes(GeneratorConfig& generator);

/// Sets `config.placement` if this host computes, and checks the settings against the devices.
void settle_hardware(Config& config, Diagnostics& diagnostics);

}  // namespace troupe
