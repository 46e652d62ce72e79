#include "actors/cluster/network_actor_system.h"

#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/scoped_actor.hpp>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <utility>

#include "actors/caf_compat/tls_middleman.h"
#include "actors/runtime/actor_system.h"
#include "engines/support/descriptor.h"
#include "engines/support/error.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "messages/tensor_route.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds connect_patience{15};

std::string refusal(std::int64_t node_version, std::int64_t controller_version) {
  return fmt::format("the node has wire version {}, and the controller {}; use one release of Troupe everywhere",
                     node_version, controller_version);
}

}  // namespace

std::int64_t greet(std::int64_t peer_wire_version) {
  if (peer_wire_version != wire_version) spdlog::warn("refused a node: {}", refusal(peer_wire_version, wire_version));
  return wire_version;
}

/// CAF reads its certificate and key by path. This file exists only in memory.
class NetworkActorSystem::SecretFile {
 public:
  explicit SecretFile(const std::string& content) : file_(::memfd_create("troupe-keys", MFD_CLOEXEC), problem) {
    if (::write(file_.get(), content.data(), content.size()) != std::ssize(content)) {
      throw std::system_error(errno, std::generic_category(), problem);
    }
  }

  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  static constexpr const char* problem = "cannot hold the run's keys in memory";

  Descriptor file_;
};

NetworkActorSystem::NetworkActorSystem(Network network) : network_(std::move(network)) {
  if (network_.keys)
    credentials_ = std::make_unique<SecretFile>(network_.keys->certificate + network_.keys->private_key);
  actor_system_ = std::make_unique<ActorSystem>([this](caf::actor_system_config& config) {
    add_message_types(config);
    config.load<caf::io::middleman>();
    // Messages are then decoded on the network's thread, where `route_through` installs the tensors' route.
    config.set("middleman.workers", 0);
    if (!credentials_) return;
    config.load<caf::openssl::manager>();
    config.openssl_certificate = config.openssl_key = config.openssl_cafile = credentials_->path();
  });
  caf::actor_system& system = actor_system_->system();
  middleman_ = credentials_ ? actor_system_->add(spawn_tls_middleman(system)) : system.middleman().actor_handle();
}

NetworkActorSystem::~NetworkActorSystem() = default;

void NetworkActorSystem::route_through(std::shared_ptr<TensorExchange> exchange, Side side) {
  const bool decides = side == Side::controller;
  actor_system_->system().middleman().backend().post([shared = std::move(exchange), decides] {
    route_tensors(
        {.offer =
             [shared, decides](const std::shared_ptr<const NamedTensors>& tensors) {
               return shared->offer(tensors, decides ? Hold::while_alive : Hold::until_released);
             },
         .claim = [shared,
                   decides](const TensorsAddress& address) { return shared->claim(address, {.releases = decides}); }});
  });
}

void NetworkActorSystem::report_unsendable(std::function<void(const std::string& cause)> report) {
  actor_system_->system().middleman().backend().post([handler = std::move(report)] { codec::on_unsendable = handler; });
}

std::string NetworkActorSystem::publish_untyped(const caf::strong_actor_ptr& actor) {
  const std::string& address = network_.address;
  const caf::scoped_actor self(actor_system_->system());
  for (std::int32_t next = network_.ports.first; next <= network_.ports.last; ++next) {
    std::string published;
    self->request(middleman_, caf::infinite, caf::publish_atom::value, static_cast<std::uint16_t>(next), actor,
                  std::set<std::string>(), address, /*reuse=*/true)
        .receive([&](std::uint16_t port) { published = fmt::format("{}:{}", address, port); }, [](caf::error&) {});
    if (!published.empty()) return published;
  }
  throw std::runtime_error(
      fmt::format("cannot listen on {}, ports {}-{}: they are in use, or the address is not "
                  "this host's; check cluster.network",
                  address, network_.ports.first, network_.ports.last));
}

caf::actor NetworkActorSystem::connect_untyped(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::uint16_t port = 0;
  const char* end = address.data() + address.size();
  if (colon == std::string::npos || std::from_chars(address.data() + colon + 1, end, port).ptr != end || port == 0) {
    throw InputError("'" + address + "' is no address; give ADDRESS:PORT, as the run's log does");
  }

  caf::actor_system& system = actor_system_->system();
  const caf::scoped_actor self(system);
  const auto fail = [&](caf::error& error) {
    const char* cause = error == caf::sec::cannot_connect_to_node ? "nothing listens there"
                        : error == caf::sec::request_timeout      ? "there was no answer"
                                                                  : "it hung up, so the keys may be another run's";
    throw std::runtime_error(fmt::format("cannot reach the controller at {}: {}", address, cause));
  };
  caf::actor peer;
  self->request(middleman_, connect_patience, caf::connect_atom::value, address.substr(0, colon), port)
      .receive([&](const caf::node_id&, const caf::strong_actor_ptr& found,
                   const std::set<std::string>&) { peer = caf::actor_cast<caf::actor>(found); },
               fail);
  self->request(peer, connect_patience, Hello::value, wire_version)
      .receive(
          [](std::int64_t theirs) {
            if (theirs != wire_version) throw std::runtime_error(refusal(wire_version, theirs));
          },
          fail);
  return peer;
}

}  // namespace troupe
