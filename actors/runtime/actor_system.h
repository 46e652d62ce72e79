#pragma once

#include <caf/actor.hpp>
#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>

#include <functional>
#include <stop_token>
#include <vector>

#include "actors/controller.h"
#include "pipelines/driver/run_outcome.h"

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

  /// Blocks until the controller has ended, which a request on `stop` makes it do: by an order if there is something
  /// to save, and otherwise at once. The outcome has no weights.
  RunOutcome wait_for(const ControllerActor& controller, const std::stop_token& stop, bool saves = false);

  /// Gives an order from a thread that is no actor's.
  CommandReply steer(const ControllerActor& controller, const Command& command);

  /// Ends an actor, and waits until it has.
  void end(const caf::actor& actor);

 private:
  caf::actor_system_config config_;
  caf::actor_system system_;
  std::vector<caf::actor> actors_;
};

}  // namespace troupe
