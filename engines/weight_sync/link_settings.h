#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "engines/devices/placement.h"
#include "engines/distributed/rank_group.h"

namespace troupe {

struct LinkSettings {
  Placement placement;                ///< Tensors arrive on its device, in its type.
  std::string device_identity;        ///< Of `placement`, as engines/devices/devices.h gives it.
  std::string address = "127.0.0.1";  ///< Where this end listens.
  bool between_cpus = false;          ///< Whether to link those too, over Gloo.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< For each slice of a tensor, of 64 MiB at most.
  std::chrono::milliseconds connect_timeout = std::chrono::minutes(1);
  std::chrono::milliseconds idle_lifetime = std::chrono::minutes(10);  ///< Nothing else frees a dead peer's link.
  /// A table for the two ends of one link. Its `get` gives up after `connect_timeout`.
  std::function<std::shared_ptr<Rendezvous>(std::uint64_t link)> rendezvous;
};

}  // namespace troupe
