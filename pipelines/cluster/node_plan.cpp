#include "pipelines/cluster/node_plan.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "pipelines/cluster/placement.h"
#include "pipelines/config/config.h"

namespace troupe {
namespace {

bool uses_model(const RewardSettings& reward) {
  return reward.parts.empty() ? reward.kind == "model" : std::ranges::any_of(reward.parts, uses_model);
}

struct Slot {
  std::string host;
  std::optional<std::int64_t> device;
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
      if (std::ranges::any_of(node.seats, [&](const Seat& seat) { return holds_model(config_, seat.role); })) {
        ++computing[node.host];
      }
    }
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
    std::int64_t rank = 0;
    for (const Slot& slot :
         choose(slots(pool_of(cluster_, process_group(cluster_, group.front())), computes), processes)) {
      NodePlan node{.host = slot.host};
      for (const std::string& role : group) {
        if (rank >= worker_count(config_, role)) continue;
        node.seats.push_back(
            {.role = role, .rank = rank, .device = holds_model(config_, role) ? slot.device : std::nullopt});
      }
      node.name = node.seats.front().role + "-" + std::to_string(rank++);
      nodes_.push_back(std::move(node));
    }
  }

  std::vector<Slot> slots(const std::optional<std::string>& name, bool with_devices) {
    if (!name) return {{.host = controller_host(cluster_)}};
    const PoolConfig& pool = cluster_.pools.at(*name);
    std::vector<Slot> all;
    for (const std::string& host : hosts(*name, pool)) {
      if (with_devices && !pool.devices.empty()) {
        for (const std::int64_t device : pool.devices) all.push_back({.host = host, .device = device});
      } else {
        all.push_back({.host = host});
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

  /// The least loaded, in the pool's order, so that neighbouring ranks share a host.
  std::vector<Slot> choose(const std::vector<Slot>& all, std::int64_t count) {
    struct Load {
      std::int64_t chosen = 0;
      std::int64_t* of_slot = nullptr;
      std::int64_t* of_host = nullptr;
    };
    std::vector<Load> loads;
    loads.reserve(all.size());
    for (const Slot& slot : all) {
      loads.push_back({.of_slot = &slot_loads_[{slot.host, slot.device}], .of_host = &host_loads_[slot.host]});
    }
    for (std::int64_t i = 0; i < count; ++i) {
      Load& least = *std::ranges::min_element(
          loads, {}, [](const Load& load) { return std::tuple(load.chosen, *load.of_slot, *load.of_host); });
      ++least.chosen;
      ++*least.of_slot;
      ++*least.of_host;
    }
    std::vector<Slot> chosen;
    for (std::size_t i = 0; i < all.size(); ++i) chosen.insert(chosen.end(), loads[i].chosen, all[i]);
    return chosen;
  }

  const Config& config_;
  const ClusterConfig& cluster_;
  std::vector<NodePlan> nodes_;
  std::map<std::pair<std::string, std::optional<std::int64_t>>, std::int64_t> slot_loads_;
  std::map<std::string, std::int64_t> host_loads_;
  std::map<std::string, std::vector<std::string>> numbered_hosts_;
  std::int64_t next_host_ = 0;
};

}  // namespace

std::int64_t worker_count(const Config& config, const std::string& role) {
  if (role == "policy") return config.policy.workers;
  if (config.kind == RunKind::sft) return 0;
  if (config.kind == RunKind::serve && role == "reward") return 0;
  if (role == "critic") return config.has_critic() ? config.critic.workers : 0;
  if (role == "generator") return config.generator.workers;
  return role == "reward" ? config.reward_workers : 1;
}

bool holds_model(const Config& config, const std::string& role) {
  return role == "reward" ? uses_model(config.reward) : role != "broadcaster";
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
