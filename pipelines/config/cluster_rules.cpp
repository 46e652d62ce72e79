#include <fmt/format.h>

#include <algorithm>

#include "pipelines/config/key_table.h"
#include "pipelines/config/node_plan.h"
#include "pipelines/config/placement.h"

namespace troupe {
namespace {

/// ZeroMQ's status feed and command socket.
constexpr std::int64_t console_ports = 2;
/// The console's ports, one for CAF, and one for ZeroMQ's tensor transfers.
constexpr std::int64_t controller_ports = 4;

class ClusterRules {
 public:
  ClusterRules(const Config& config, Diagnostics& diagnostics)
      : config_(config), cluster_(config.cluster), diagnostics_(diagnostics) {}

  void check() {
    if (diagnostics_.refused("cluster.launcher")) return;
    warn_of_open_ports();
    if (cluster_.launcher == LauncherKind::in_process) {
      check_one_process();
      return;
    }
    check_shell_text();
    if (diagnostics_.refused("cluster")) return;
    for (const auto& [name, pool] : cluster_.pools) check_pool(name, pool);
    for (const auto& [role, pool] : cluster_.place) check_place(role, pool);
    for (const auto& group : cluster_.colocate) check_group(group);
    if (diagnostics_.refused("cluster")) return;
    for (const char* role : node_roles) check_devices(role);
    if (cluster_.launcher == LauncherKind::ssh && named_hosts(cluster_).empty()) {
      warn("cluster.launcher", "no role is placed on a host, so ssh is not used; see cluster.pools and cluster.place");
    }
    if (cluster_.ports.first != 0 && !diagnostics_.refused("cluster")) check_ports();
  }

 private:
  /// `member` is the part of a map that is at fault.
  void refuse(const std::string& key, const std::string& text, const std::string& member = "") {
    diagnostics_.refuse(config_.place(key), member.empty() ? key : key + "." + member, text);
  }
  void warn(const std::string& key, const std::string& text, const std::string& member = "") {
    diagnostics_.warn(config_.place(key), member.empty() ? key : key + "." + member, text);
  }

  void warn_of_open_ports() {
    if (cluster_.encrypt || !reaches_other_hosts(cluster_)) return;
    warn("cluster.network.encrypt",
         "is false, so anyone who can reach this run's ports can read its data, steer it and join it");
  }

  void check_one_process() {
    for (const std::string role : node_roles) {
      if (worker_count(config_, role) <= 1) continue;
      refuse(role + ".workers", "several workers need a process each; set cluster.launcher to local, or give 1");
    }
    require_ports(console_ports, "the console needs");
  }

  void check_shell_text() {
    const auto check_text = [&](const std::string& key, const std::string& text) {
      if (text.find('\0') != std::string::npos) refuse(key, "holds a NUL, which no program can be given; remove it");
    };
    for (const auto& [name, value] : cluster_.env) check_text("cluster.env", value);
    check_text("cluster.setup", cluster_.setup);
    if (!cluster_.program) return;
    check_text("cluster.program", *cluster_.program);
    if (cluster_.program->empty() || cluster_.program->starts_with('-')) {
      refuse("cluster.program", "is not a program; give its path, or null");
    }
  }

  void check_pool(const std::string& name, const PoolConfig& pool) {
    const bool slurm = cluster_.launcher == LauncherKind::slurm;
    if (slurm && !pool.hosts.empty()) {
      refuse("cluster.pools", "Slurm chooses the hosts; give a count, and any --nodelist in cluster.slurm_options",
             name + ".hosts");
    } else if (!slurm && pool.host_count > 0) {
      refuse("cluster.pools", "a count is for cluster.launcher: slurm; list the hosts, as in [n1, n2]",
             name + ".hosts");
    } else if (std::ranges::none_of(cluster_.place, [&](const auto& placed) { return placed.second == name; })) {
      warn("cluster.pools", "has no effect: cluster.place puts no role there", name);
    } else if (cluster_.launcher == LauncherKind::local && !pool.hosts.empty()) {
      warn("cluster.pools", "has no effect: cluster.launcher is local, so every node runs here", name + ".hosts");
    }
  }

  void check_place(const std::string& role, const std::string& pool) {
    if (!cluster_.pools.contains(pool)) {
      field::Names names;
      for (const auto& known : cluster_.pools) names.push_back(known.first);
      refuse("cluster.place",
             fmt::format("there is no pool '{}'; add it to cluster.pools{}", pool,
                         names.empty() ? "" : ", or give " + field::list_names(names)),
             role);
    } else if (worker_count(config_, role) == 0) {
      warn("cluster.place", "has no effect: this run has no " + role, role);
    }
  }

  void check_group(const std::vector<std::string>& group) {
    for (const std::string& role : group) {
      const auto placed = cluster_.place.find(role);
      if (placed != cluster_.place.end() && placed->second != pool_of(cluster_, group)) {
        refuse("cluster.colocate",
               fmt::format("{} is placed in '{}' but shares a process with a role in '{}'; place them in one pool",
                           role, placed->second, pool_of(cluster_, group).value_or("")));
      } else if (worker_count(config_, role) == 0) {
        warn("cluster.colocate", role + " has no effect: this run has none");
      }
    }
  }

  void check_devices(const std::string& role) {
    const auto name = pool_of(cluster_, process_group(cluster_, role));
    if (!name || !holds_model(config_, role)) return;
    const PoolConfig& pool = cluster_.pools.at(*name);
    const std::int64_t each = devices_per_process(config_, process_group(cluster_, role));
    const std::int64_t places = std::ssize(pool.devices) / each * host_count(pool);
    const std::int64_t workers = worker_count(config_, role);
    if (pool.devices.empty() || workers <= places) return;
    if (each == 1) {
      refuse(role + ".workers",
             fmt::format(
                 "{} workers need a device each, and the pool '{}' has {}; add hosts or devices, or give at most {}",
                 workers, *name, places, places));
    } else if (!diagnostics_.refused("generator.tensor_parallel")) {
      refuse("generator.tensor_parallel",
             fmt::format("{}.workers: {} need {} devices of one host each, and the pool '{}' has enough for {}; add "
                         "hosts or devices, or lower either key",
                         role, workers, each, *name, places));
    }
  }

  void check_ports() {
    const std::string own = controller_host(cluster_);
    std::map<std::string, std::int64_t> taken = {{own, controller_ports}};
    for (const NodePlan& node : plan_nodes(config_)) ++taken[node.host];
    const auto& [host, most] = *std::ranges::max_element(taken, {}, [](const auto& count) { return count.second; });
    require_ports(most,
                  host == own ? "the controller and the nodes on its host need" : "the nodes on " + host + " need");
  }

  void require_ports(std::int64_t needed, const std::string& who) {
    const std::int64_t ports = cluster_.ports.last - cluster_.ports.first + 1;
    if (cluster_.ports.first == 0 || ports >= needed) return;
    refuse("cluster.network.ports", fmt::format("{} {} ports and this range has {}; widen it", who, needed, ports));
  }

  const Config& config_;
  const ClusterConfig& cluster_;
  Diagnostics& diagnostics_;
};

}  // namespace

void check_cluster_keys(const Config& config, Diagnostics& diagnostics) {
  ClusterRules(config, diagnostics).check();
}

std::optional<std::string> why_cluster_key_unused(const std::string& key, const Config& config) {
  const LauncherKind launcher = config.cluster.launcher;
  // The console listens in every run.
  if (key == "cluster.launcher" || is_within(key, "cluster.network")) return std::nullopt;
  if (key == "cluster.device_memory_gb") return std::nullopt;
  if (launcher == LauncherKind::in_process) return "cluster.launcher is inline, so there is one process";
  if (key == "cluster.ssh_options" && launcher != LauncherKind::ssh) return "cluster.launcher is not ssh";
  if (key == "cluster.slurm_options" && launcher != LauncherKind::slurm) return "cluster.launcher is not slurm";
  if (launcher == LauncherKind::manual &&
      (key == "cluster.env" || key == "cluster.setup" || key == "cluster.join_timeout_seconds")) {
    return "cluster.launcher is manual, so you start the nodes";
  }
  return std::nullopt;
}

}  // namespace troupe
