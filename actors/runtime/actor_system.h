#pragma once

#include <caf/actor.hpp>
#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>

#include <functional>
#include <vector>

namespace troupe {

/// The actor system of one process. Destroying it ends every actor that was added, and waits for their threads.
class ActorSystem {
 public:
  using Setup = std::function<void(caf::actor_system_config&)>;

  explicit ActorSystem(const Setup& setup = nullptr);
  ~ActorSystem();
  ActorSystem(const ActorSystem&) = delete;
  ActorSystem& operator=(const ActorSystem&) = delete;

  caf::actor_system& system() { return system_; }

  template <class Handle>
  Handle add(Handle actor) {
    actors_.push_back(caf::actor_cast<caf::actor>(actor));
    return actor;
  }

  /// Ends an actor, and waits until it has.
  template <class Handle>
  void end(const Handle& actor) {
    end_untyped(caf::actor_cast<caf::actor>(actor));
  }

 private:
  void end_untyped(const caf::actor& actor);

  caf::actor_system_config config_;
  caf::actor_system system_;
  std::vector<caf::actor> actors_;
};

}  // namespace troupe
