#include "pipelines/config/node_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "pipelines/config/config.h"
#include "pipelines/config/placement.h"
#include "pipelines/config/sources.h"

namespace troupe {
namespace {

bool uses_model(const RewardSettings& reward) {
  return reward.parts.empty() ? reward.kind == "model" : std::ranges::any_of(reward.parts, uses_model);
}

TrainerConfig Config::* trainer_member(const std::string& role) {
  if (role == "teacher") return &Config::teacher;
  return role == "policy" ? &Config::policy : &Config::critic;
}

struct DeviceSet {
  std::string host;
  std::vector<std::int64_t> devices;
};

class Planner {
 public:
  explicit Planner(const Config& config) : config_(config), cluster_(config.cluster) {}

  std::vector<NodePlan> plan() {
    for (const char* role : node_roles) {
      std::vector<std::string> group = process_group(cluster_, role);
      std::erase_if(group, [&](const std::string& member) { return worker_count(config_, member) == 0; });
      if (!group.empty() && group.front() == role) place(group);
    }
    std::map<std::string, std::int64_t> computing;
    for (NodePlan& node : nodes_) {
      if (cluster_.launcher == LauncherKind::local) node.host.clear();
      if (std::ranges::any_of(node.slots, [&](const WorkerSlot& slot) { return holds_model(config_, slot.role); })) {
        ++computing[node.host];
      }
    }
    assign_round_robin();
    for (NodePlan& node : nodes_) node.nodes_on_host = std::max<std::int64_t>(computing[node.host], 1);
    return std::move(nodes_);
  }

 private:
  void place(const std::vector<std::string>& group) {
    std::int64_t processes = 0;
    bool computes = false;
    for (const std::string& role : group) {
      processes = std::max(processes, worker_count(config_, role));
      computes = computes || holds_model(config_, role);
    }
    const std::optional<std::string> pool = pool_of(cluster_, process_group(cluster_, group.front()));
    const std::int64_t each = computes ? devices_per_process(config_, group) : 0;
    const std::int64_t tp_size = each == 1 ? ranks_per_host(group.front(), pool, processes) : 1;
    std::int64_t rank = 0;
    for (const DeviceSet& slot : choose(slots(pool, each * tp_size), processes / tp_size)) {
      for (std::int64_t member = 0; member < tp_size; ++member) add_node(group, rank++, slot, member);
    }
  }

  /// How many neighbouring ranks to keep on one host: a tensor-parallel group, unless that would leave devices unused.
  [[nodiscard]] std::int64_t ranks_per_host(const std::string& role, const std::optional<std::string>& name,
                                            std::int64_t processes) const {
    if (!name || std::ranges::count(trainer_roles, role) == 0) return 1;
    const PoolConfig& pool = cluster_.pools.at(*name);
    const std::int64_t tp_size = trainer_of(config_, role).tensor_parallel;
    return processes % tp_size == 0 && std::ssize(pool.devices) % tp_size == 0 &&
                   processes / tp_size >= host_count(pool)
               ? tp_size
               : 1;
  }

  void add_node(const std::vector<std::string>& group, std::int64_t rank, const DeviceSet& slot, std::int64_t member) {
    NodePlan node{.host = slot.host};
    for (const std::string& role : group) {
      if (rank >= worker_count(config_, role)) continue;
      WorkerSlot& worker = node.slots.emplace_back(WorkerSlot{.role = role, .rank = rank});
      if (slot.devices.empty() || !holds_model(config_, role)) continue;
      const auto first = slot.devices.begin() + member;
      worker.devices.assign(first, first + devices_per_worker(config_, role));
    }
    node.name = node.slots.front().role + "-" + std::to_string(rank);
    nodes_.push_back(std::move(node));
  }

  /// Assigns devices to the slots whose pool lists none, starting after the devices that are listed on their host.
  void assign_round_robin() {
    std::map<std::string, std::int64_t> next;
    for (const NodePlan& node : nodes_) {
      for (const WorkerSlot& slot : node.slots) {
        for (const std::int64_t device : slot.devices) next[node.host] = std::max(next[node.host], device + 1);
      }
    }
    for (NodePlan& node : nodes_) {
      const std::int64_t first = next[node.host];
      for (WorkerSlot& slot : node.slots) {
        if (!slot.devices.empty() || !holds_model(config_, slot.role)) continue;
        slot.devices.resize(devices_per_worker(config_, slot.role));
        std::iota(slot.devices.begin(), slot.devices.end(), first);
        next[node.host] = std::max(next[node.host], slot.devices.back() + 1);
      }
    }
  }

  /// The places that a pool offers, each with `width` neighbouring devices if the pool lists that many.
  std::vector<DeviceSet> slots(const std::optional<std::string>& name, std::int64_t width) {
    if (!name) return {{.host = controller_host(cluster_)}};
    const PoolConfig& pool = cluster_.pools.at(*name);
    std::vector<DeviceSet> all;
    for (const std::string& host : hosts(*name, pool)) {
      if (width == 0 || width > std::ssize(pool.devices)) {
        all.push_back({.host = host});
        continue;
      }
      for (auto first = pool.devices.begin(); pool.devices.end() - first >= width; first += width) {
        all.push_back({.host = host, .devices = std::vector(first, first + width)});
      }
    }
    return all;
  }

  /// Under Slurm each pool has hosts of its own.
  std::vector<std::string> hosts(const std::string& name, const PoolConfig& pool) {
    if (!pool.hosts.empty()) return pool.hosts;
    if (pool.host_count == 0) return {controller_host(cluster_)};
    const auto [numbered, is_new] = numbered_hosts_.try_emplace(name);
    for (std::int64_t i = 0; is_new && i < pool.host_count; ++i) {
      numbered->second.push_back("#" + std::to_string(next_host_++));
    }
    return numbered->second;
  }

  /// Picks the `count` least loaded places, and returns them in the pool's order, so that neighbouring ranks share a
  /// host.
  std::vector<DeviceSet> choose(const std::vector<DeviceSet>& all, std::int64_t count) {
    struct Load {
      std::int64_t chosen = 0;
      std::vector<std::int64_t*> of_devices;
      std::int64_t* of_host = nullptr;

      [[nodiscard]] std::tuple<std::int64_t, std::int64_t, std::int64_t> order() const {
        std::int64_t most = 0;
        for (const std::int64_t* load : of_devices) most = std::max(most, *load);
        return {chosen, most, *of_host};
      }
    };
    std::vector<Load> loads;
    loads.reserve(all.size());
    for (const DeviceSet& slot : all) {
      Load& load = loads.emplace_back();
      load.of_host = &host_loads_[slot.host];
      if (slot.devices.empty()) load.of_devices.push_back(&device_loads_[{slot.host, std::nullopt}]);
      for (const std::int64_t device : slot.devices) load.of_devices.push_back(&device_loads_[{slot.host, device}]);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      Load& least = *std::ranges::min_element(loads, {}, &Load::order);
      ++least.chosen;
      for (std::int64_t* load : least.of_devices) ++*load;
      ++*least.of_host;
    }
    std::vector<DeviceSet> chosen;
    for (std::size_t i = 0; i < all.size(); ++i) chosen.insert(chosen.end(), loads[i].chosen, all[i]);
    return chosen;
  }

  const Config& config_;
  const ClusterConfig& cluster_;
  std::vector<NodePlan> nodes_;
  std::map<std::pair<std::string, std::optional<std::int64_t>>, std::int64_t> device_loads_;
  std::map<std::string, std::int64_t> host_loads_;
  std::map<std::string, std::vector<std::string>> numbered_hosts_;
  std::int64_t next_host_ = 0;
};

}  // namespace

const TrainerConfig& trainer_of(const Config& config, const std::string& role) {
  return config.*trainer_member(role);
}

TrainerConfig& trainer_of(Config& config, const std::string& role) {
  return config.*trainer_member(role);
}

std::int64_t worker_count(const Config& config, const std::string& role) {
  if (role == "policy") return config.policy.workers;
  if (is_supervised(config.kind)) return 0;
  if (role == "reward" && !config.has_reward()) return 0;
  if (role == "teacher") return config.kind == RunKind::distill ? config.teacher.workers : 0;
  if (role == "critic") return config.has_critic() ? config.critic.workers : 0;
  if (role == "generator") return config.generator.workers;
  return role == "reward" ? config.reward_workers : 1;
}

bool holds_model(const Config& config, const std::string& role) {
  return role == "reward" ? uses_model(whole_reward(config)) : role != "broadcaster";
}

std::int64_t devices_per_worker(const Config& config, const std::string& role) {
  return role == "generator" ? config.generator.tensor_parallel : 1;
}

std::int64_t devices_per_process(const Config& config, const std::vector<std::string>& roles) {
  std::int64_t most = 1;
  for (const std::string& role : roles) {
    if (worker_count(config, role) > 0) most = std::max(most, devices_per_worker(config, role));
  }
  return most;
}

bool lists_devices(const ClusterConfig& cluster, const std::string& role) {
  const std::optional<std::string> name = pool_of(cluster, process_group(cluster, role));
  return cluster.launcher != LauncherKind::in_process && name && !cluster.pools.at(*name).devices.empty();
}

std::vector<std::string> process_group(const ClusterConfig& cluster, const std::string& role) {
  for (const std::vector<std::string>& group : cluster.colocate) {
    if (std::ranges::find(group, role) == group.end()) continue;
    std::vector<std::string> ordered;
    for (const char* member : node_roles) {
      if (std::ranges::find(group, member) != group.end()) ordered.emplace_back(member);
    }
    return ordered;
  }
  return {role};
}

bool receives_beside_collectives(const Config& config, const std::string& role) {
  const std::vector<std::string> roles = process_group(config.cluster, role);
  const auto holds = [&roles](const char* name) { return std::ranges::count(roles, name) > 0; };
  return holds("generator") && std::ranges::any_of(trainer_roles, [&](const char* trainer) {
           return holds(trainer) && worker_count(config, trainer) > 1;
         });
}

std::optional<std::string> pool_of(const ClusterConfig& cluster, const std::vector<std::string>& roles) {
  for (const std::string& role : roles) {
    if (const auto placed = cluster.place.find(role); placed != cluster.place.end()) return placed->second;
  }
  return std::nullopt;
}

std::int64_t host_count(const PoolConfig& pool) {
  return std::max<std::int64_t>({std::ssize(pool.hosts), pool.host_count, 1});
}

std::string controller_host(const ClusterConfig& cluster) {
  return cluster.launcher == LauncherKind::slurm ? "#0" : "";
}

std::vector<std::string> named_hosts(const ClusterConfig& cluster) {
  std::vector<std::string> hosts;
  if (cluster.launcher != LauncherKind::ssh && cluster.launcher != LauncherKind::manual) return hosts;
  for (const char* role : node_roles) {
    const auto name = pool_of(cluster, {role});
    const auto pool = name ? cluster.pools.find(*name) : cluster.pools.end();
    if (pool != cluster.pools.end()) hosts.insert(hosts.end(), pool->second.hosts.begin(), pool->second.hosts.end());
  }
  return hosts;
}

bool reaches_other_hosts(const ClusterConfig& cluster) {
  return cluster.launcher == LauncherKind::slurm || cluster.interface || cluster.address ||
         !named_hosts(cluster).empty();
}

std::vector<NodePlan> plan_nodes(const Config& config) {
  return Planner(config).plan();
}

}  // namespace troupe
