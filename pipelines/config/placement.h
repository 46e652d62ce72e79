#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/cluster_config.h"

/// What a config says of where its roles run.
namespace troupe {

struct Config;
struct TrainerConfig;

/// In the order in which they are placed.
inline constexpr std::array node_roles = {"policy", "critic", "teacher", "generator", "reward", "broadcaster"};

/// The roles that run a training engine, on a group of ranks.
inline constexpr std::array trainer_roles = {"policy", "critic", "teacher"};

const TrainerConfig& trainer_of(const Config& config, const std::string& role);
TrainerConfig& trainer_of(Config& config, const std::string& role);

/// 0 for a role that the run does not have.
std::int64_t worker_count(const Config& config, const std::string& role);

/// Only a role that holds a model takes a device.
bool holds_model(const Config& config, const std::string& role);

/// Only a generator may have several devices.
std::int64_t devices_per_worker(const Config& config, const std::string& role);

/// The number of devices of a process that these roles share.
std::int64_t devices_per_process(const Config& config, const std::vector<std::string>& roles);

/// Whether the role's pool says which devices to use.
bool lists_devices(const ClusterConfig& cluster, const std::string& role);

/// `role` and those that are colocated with it, in the order of `node_roles`.
std::vector<std::string> process_group(const ClusterConfig& cluster, const std::string& role);

/// Whether `role`'s process holds a generator and one of several ranks of a trainer. Such processes could wait for each
/// other's transfers in a ring, so on GPUs their weights do not go over NCCL.
bool receives_beside_collectives(const Config& config, const std::string& role);

/// The pool of the first of `roles` that `cluster.place` names.
std::optional<std::string> pool_of(const ClusterConfig& cluster, const std::vector<std::string>& roles);

/// A pool that lists no hosts has one: the controller's.
std::int64_t host_count(const PoolConfig& pool);

/// The controller's host, as a NodePlan names it. Under Slurm it is the allocation's first host, also for a controller
/// on a login node.
std::string controller_host(const ClusterConfig& cluster);

/// The hosts that the pools in use list by name. Empty unless the launcher is ssh or manual.
std::vector<std::string> named_hosts(const ClusterConfig& cluster);

/// False if every port stays on loopback.
bool reaches_other_hosts(const ClusterConfig& cluster);

}  // namespace troupe
