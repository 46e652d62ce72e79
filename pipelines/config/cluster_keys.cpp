#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <set>

#include "pipelines/config/key_table.h"
#include "pipelines/config/placement.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.
using Kind = YamlValue::Kind;

constexpr std::int64_t max_port = 65535;
constexpr Range seconds{.high = 1e6, .excludes_low = true};

template <class Value, class Make>
Value read_as(const YamlValue& value, Make make) {
  Value result{};
  make(result).read({.value = value});
  return result;
}

std::int64_t read_whole(const YamlValue& value, std::int64_t low, std::int64_t high) {
  return read_as<std::int64_t>(value, [=](std::int64_t& target) { return whole(target, low, high); });
}

std::string write_texts(Names values) {
  return texts(values).write();
}

bool is_digits(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char letter) { return std::isdigit(letter) != 0; });
}

template <class Item>
void refuse_repeats(const std::vector<Item>& items) {
  std::set<Item> seen;
  for (const Item& item : items) {
    if (!seen.insert(item).second) throw InputError(fmt::format("lists {} twice; keep one", item));
  }
}

/// A map whose members arrive one by one. `read` is given a member's name, with any dots; null removes a member.
template <class Map, class Read, class Write>
Field named(Map& target, const std::string& accepts, Read read, Write write) {
  return {.accepts = accepts,
          .read =
              [=, &target](const Entry& entry) {
                if (entry.value.kind == Kind::null) return;
                if (const std::string name = name_within(entry.key); !name.empty()) {
                  read(target, name, entry.value);
                } else if (entry.value.kind != Kind::map) {
                  throw InputError("is not a map; give " + accepts);
                }
              },
          .write =
              [=, &target] {
                Names members;
                for (const auto& [key, value] : target) members.push_back(yaml_string(key) + ": " + write(value));
                return fmt::format("{{{}}}", fmt::join(members, ", "));
              },
          .takes_names = true};
}

Names read_hosts(const YamlValue& value) {
  auto hosts = read_as<Names>(value, texts);
  for (const std::string& host : hosts) {
    if (host.starts_with('-') || host.starts_with('#') ||
        std::ranges::any_of(host, [](unsigned char letter) { return letter <= ' '; })) {
      throw InputError("'" + host + "' is not a host; give a name with no spaces that begins with neither - nor #");
    }
    if (host.find_first_of(",[") != std::string::npos) {
      throw InputError("'" + host + "' is not one host; list each, as in [n1, n2]");
    }
  }
  refuse_repeats(hosts);
  return hosts;
}

std::vector<std::int64_t> read_devices(const YamlValue& value) {
  if (value.kind != Kind::list) throw InputError("is not a list; give the devices' numbers, as in [0, 1]");
  std::vector<std::int64_t> devices;
  devices.reserve(value.items.size());
  for (const YamlValue& item : value.items) devices.push_back(read_whole(item, 0, max_count));
  refuse_repeats(devices);
  return devices;
}

void read_pool(std::map<std::string, PoolConfig>& pools, const std::string& member, const YamlValue& value) {
  const std::string pool = member.substr(0, member.rfind('.'));
  if (member.ends_with(".devices")) {
    pools[pool].devices = read_devices(value);
  } else if (member.ends_with(".hosts") && is_digits(value.text)) {
    pools[pool].host_count = read_whole(value, 1, max_count);
  } else if (member.ends_with(".hosts")) {
    pools[pool].hosts = read_hosts(value);
  } else if (value.kind == Kind::map) {
    pools[member] = {};
  } else {
    throw InputError("a pool has hosts and devices; write, for example, train: {hosts: [n1], devices: [0, 1]}");
  }
}

std::string write_pool(const PoolConfig& pool) {
  return fmt::format("{{hosts: {}, devices: [{}]}}",
                     pool.host_count > 0 ? std::to_string(pool.host_count) : write_texts(pool.hosts),
                     fmt::join(pool.devices, ", "));
}

void check_role(const std::string& role) {
  read_name({.value = {.kind = Kind::scalar, .text = role}}, Names(node_roles.begin(), node_roles.end()));
}

void read_place(std::map<std::string, std::string>& place, const std::string& role, const YamlValue& value) {
  check_role(role);
  place[role] = read_as<std::string>(value, text);
}

void read_variable(std::map<std::string, std::string>& env, const std::string& variable, const YamlValue& value) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (variable.empty() || is_digits(variable.substr(0, 1)) || !std::ranges::all_of(variable, fits)) {
    throw InputError("is not the name of an environment variable; use letters, digits and _, and no digit first");
  }
  env[variable] = read_as<std::string>(value, text);
}

std::vector<Names> read_groups(const YamlValue& value) {
  if (value.kind == Kind::null || (value.kind != Kind::scalar && value.items.empty())) return {};
  const bool nested = !value.items.empty() && value.items.front().kind == Kind::list;
  std::vector<Names> groups;
  Names all;
  for (const YamlValue& group : nested ? value.items : std::vector{value}) {
    groups.push_back(read_as<Names>(group, texts));
    if (groups.back().size() < 2) throw InputError("a group needs two roles or more, as in [[policy, critic]]");
    all.insert(all.end(), groups.back().begin(), groups.back().end());
  }
  for (const std::string& role : all) check_role(role);
  refuse_repeats(all);
  return groups;
}

Field role_groups(std::vector<Names>& target) {
  return {.accepts = "a list of lists of roles",
          .read = [&target](const Entry& entry) { target = read_groups(entry.value); },
          .write =
              [&target] {
                Names groups(target.size());
                std::ranges::transform(target, groups.begin(), write_texts);
                return fmt::format("[{}]", fmt::join(groups, ", "));
              }};
}

PortRange read_ports(const std::string& range) {
  if (range == "auto") return {};
  const std::size_t dash = range.find('-');
  const auto port = [](const std::string& digits) {
    return is_digits(digits) && digits.size() <= 5 ? std::stoi(digits) : 0;
  };
  const PortRange ports{.first = port(range.substr(0, dash)),
                        .last = port(dash == std::string::npos ? range : range.substr(dash + 1))};
  if (ports.first < 1 || ports.last < ports.first || ports.last > max_port) {
    throw InputError(fmt::format("got '{}'; give a range within 1-{}, such as 29500-29600, or auto", range, max_port));
  }
  return ports;
}

Field port_range(PortRange& target) {
  return {.accepts = "FIRST-LAST, or auto",
          .read = [&target](const Entry& entry) { target = read_ports(entry.value.text); },
          .write = [&target] { return target.first == 0 ? "auto" : fmt::format("{}-{}", target.first, target.last); }};
}

void add_network(KeyTable& table, ClusterConfig& cluster) {
  table.add("network.interface", or_else("null", cluster.interface, text),
            "Every process listens on this interface's IPv4 address.");
  table.add("network.address", or_else("null", cluster.address, text),
            "Where the controller listens; null is loopback, or the address that reaches the first other host.");
  table.add("network.ports", port_range(cluster.ports),
            "The controller takes four and each node one; auto leaves them to the system.");
  table.add("network.encrypt", flag(cluster.encrypt), "Only holders of the run's keys can connect, or read traffic.");
}

}  // namespace

void add_cluster_keys(KeyTable& table, ClusterConfig& cluster) {
  table.section("cluster");
  table.add("launcher",
            choice(cluster.launcher, {{"inline", LauncherKind::in_process},
                                      {"local", LauncherKind::local},
                                      {"ssh", LauncherKind::ssh},
                                      {"slurm", LauncherKind::slurm},
                                      {"manual", LauncherKind::manual}}),
            "inline runs every role in one process; the others start a process for each worker.");
  table.add("pools", named(cluster.pools, "a map of pools by name", read_pool, write_pool),
            "Each has hosts (under Slurm, a count) and devices. On a CPU, devices only bound and place the workers.");
  table.add("place", named(cluster.place, "a map of pools by role", read_place, yaml_string),
            "Roles in one pool share its devices. The rest run on the controller's host.");
  table.add("colocate", role_groups(cluster.colocate), "Roles whose workers of equal rank share a process.");
  add_network(table, cluster);
  table.add("env", named(cluster.env, "a map of values by name", read_variable, yaml_string),
            "Environment variables for each node.");
  table.add("setup", text(cluster.setup), "Shell commands that run before each node starts, in its shell.");
  table.add("program", or_else("null", cluster.program, text),
            "The program on the nodes' hosts; null is this program's own path.");
  table.add("ssh_options", texts(cluster.ssh_options), "Arguments for ssh, such as [-p, 2222].");
  table.add("slurm_options", texts(cluster.slurm_options), "Arguments for sbatch, such as [--time=8:00:00].");
  table.add("weight_dtype", choice(cluster.bf16_weights, {{"fp32", false}, {"bf16", true}}),
            "How weights travel to the generators. bf16 halves the bytes, and rounds the sampler's weights.");
  table.add("weight_transport",
            choice(cluster.weight_transport, {{"auto", WeightTransport::automatic},
                                              {"zeromq", WeightTransport::zeromq},
                                              {"collective", WeightTransport::collective}}),
            "What carries them. collective is NCCL between GPUs and Gloo between CPUs; auto takes it between GPUs.");
  table.add("max_restarts", whole(cluster.max_restarts, 0),
            "Of one process, while the run gets no further than it has been.");
  table.add("join_timeout_seconds", number(cluster.join_timeout_seconds, seconds),
            "For a launched node to call in, setup included. Loading its model may take any time.");
  table.add("silence_timeout_seconds", number(cluster.silence_timeout_seconds, seconds),
            "After which a node that has not been heard from counts as dead.");
  table.add("collective_timeout_seconds", number(cluster.collective_timeout_seconds, seconds),
            "After which an NCCL collective fails. NCCL cannot tell a busy rank from a lost one.");
  table.add("device_memory_gb",
            or_else("auto", cluster.device_memory_gb,
                    [](double& size) { return number(size, {.high = max_count, .excludes_low = true}); }),
            "Each GPU's memory in GiB, for the estimate; auto goes by this host's GPUs.");
}

}  // namespace troupe
