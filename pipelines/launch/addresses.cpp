#include "pipelines/launch/addresses.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "engines/support/error.h"
#include "engines/support/subprocess.h"
#include "pipelines/config/placement.h"
#include "pipelines/launch/slurm.h"

namespace troupe {
namespace {

std::string numeric(const sockaddr& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  ::getnameinfo(&address, sizeof(sockaddr_in), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

sockaddr resolve(const std::string& host, const char* port) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), port, &hints, &found); error != 0) {
    throw InputError(fmt::format("cannot find an IPv4 address for {}: {}", host, ::gai_strerror(error)));
  }
  const sockaddr address = *found->ai_addr;
  ::freeaddrinfo(found);
  return address;
}

Descriptor datagram_socket() {
  return {::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot make a socket"};
}

/// Connecting a datagram socket picks a route, and sends nothing.
std::string address_towards(const std::string& host) {
  sockaddr address = resolve(host, "1");
  socklen_t size = sizeof(address);
  const Descriptor probe = datagram_socket();
  if (::connect(probe.get(), &address, size) != 0 || ::getsockname(probe.get(), &address, &size) != 0) {
    const int error = errno;
    throw InputError(fmt::format("cannot reach {}: {}", host, std::strerror(error)));
  }
  return numeric(address);
}

std::string interface_address(const std::string& name) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw std::system_error(errno, std::generic_category(), "cannot list interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<std::string> others;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if (entry->ifa_name == name) return numeric(*entry->ifa_addr);
    others.emplace_back(entry->ifa_name);
  }
  throw InputError(fmt::format("cluster.network.interface: this host has no IPv4 address on '{}'; give one of: {}",
                               name, fmt::join(others, ", ")));
}

std::string own_address(const std::string& name) {
  try {
    const sockaddr address = resolve(name, "0");
    const Descriptor probe = datagram_socket();
    if (numeric(address) != "0.0.0.0" && ::bind(probe.get(), &address, sizeof(address)) == 0) return numeric(address);
    throw InputError(name + " is not an address of this host");
  } catch (const InputError& error) {
    throw InputError(fmt::format("cluster.network.address: {}; give the one that the nodes can reach", error.what()));
  }
}

/// What ssh would connect to for USER@HOST or an alias from its own configuration.
std::string ssh_destination(const ClusterConfig& cluster, const std::string& host) {
  CommandLine command = {"ssh", "-G"};
  command.insert(command.end(), cluster.ssh_options.begin(), cluster.ssh_options.end());
  command.insert(command.end(), {"--", host});
  const std::string settings = "\n" + output_of(command);
  const std::string label = "\nhostname ";
  const std::size_t found = settings.find(label);
  if (found == std::string::npos) return host;
  const std::size_t start = found + label.size();
  return settings.substr(start, settings.find('\n', start) - start);
}

std::string listening_address(const ClusterConfig& cluster) {
  if (cluster.address) return own_address(*cluster.address);
  if (cluster.interface) return interface_address(*cluster.interface);
  try {
    for (const std::string& host : cluster.launcher == LauncherKind::slurm ? allocated_hosts() : named_hosts(cluster)) {
      std::string address =
          address_towards(cluster.launcher == LauncherKind::ssh ? ssh_destination(cluster, host) : host);
      // Many hosts know their own name as a loopback address.
      if (!address.starts_with("127.")) return address;
    }
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format(
        "{}; check the hosts, or say where the controller listens with cluster.network.interface", error.what()));
  }
  return Network().address;
}

}  // namespace

Network controller_network(const ClusterConfig& cluster) {
  return {.address = listening_address(cluster),
          .ports = cluster.ports,
          .keys = cluster.encrypt ? std::optional(RunKeys::generate()) : std::nullopt,
          .patience_seconds = cluster.transfer_patience_seconds()};
}

std::string node_address(const ClusterConfig& cluster, const std::string& controller_address) {
  return cluster.interface ? interface_address(*cluster.interface) : address_towards(controller_address);
}

}  // namespace troupe
