#pragma once

#include <caf/actor.hpp>
#include <caf/actor_cast.hpp>
#include <caf/atom.hpp>
#include <caf/fwd.hpp>
#include <caf/io/middleman_actor.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engines/network/network.h"

namespace troupe {

class ActorSystem;
class TensorExchange;

/// A node's first message, with its wire version. It and its answer use only CAF's own types, so any release can read
/// them.
using Hello = caf::atom_constant<caf::atom("hello")>;

/// The answer to a Hello: this program's wire version.
std::int64_t greet(std::int64_t peer_wire_version);

/// An actor system whose actors can reach other processes: by mutual TLS, if the network has keys.
class NetworkActorSystem {
 public:
  /// The controller's process decides how long tensors live: those that it receives can be fetched until it releases
  /// them, and those that it sends can be fetched while it holds them.
  enum class Side : std::uint8_t { controller, node };

  explicit NetworkActorSystem(Network network);
  ~NetworkActorSystem();
  NetworkActorSystem(const NetworkActorSystem&) = delete;
  NetworkActorSystem& operator=(const NetworkActorSystem&) = delete;

  ActorSystem& actor_system() { return *actor_system_; }

  /// From now on, tensors in messages travel through `exchange`.
  void route_through(std::shared_ptr<TensorExchange> exchange, Side side);

  /// `report` is called for a message that is too large to send.
  void report_unsendable(std::function<void(const std::string& cause)> report);

  /// Returns ADDRESS:PORT. Throws if no port is free.
  template <class Handle>
  std::string publish(const Handle& actor) {
    return publish_untyped(caf::actor_cast<caf::strong_actor_ptr>(actor));
  }

  /// Finds the actor that is published at ADDRESS:PORT. Throws if there is none, or it has another wire version. The
  /// wire version takes the place of CAF's check of the actor's type.
  template <class Handle = caf::actor>
  Handle connect(const std::string& address) {
    return caf::actor_cast<Handle>(connect_untyped(address));
  }

 private:
  class SecretFile;

  std::string publish_untyped(const caf::strong_actor_ptr& actor);
  caf::actor connect_untyped(const std::string& address);

  Network network_;
  std::unique_ptr<SecretFile> credentials_;
  std::unique_ptr<ActorSystem> actor_system_;
  caf::io::middleman_actor middleman_;
};

/// Registers every message type that crosses between processes.
void add_message_types(caf::actor_system_config& config);

}  // namespace troupe
