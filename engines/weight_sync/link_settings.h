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
  std::string device_identity;        ///< `device_identity(placement)`, from engines/devices/devices.h.
  std::string address = "127.0.0.1";  ///< Where this end listens.
  bool between_cpus = false;          ///< Whether to link two CPUs too, over Gloo.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< For each bucket.
  std::chrono::milliseconds connect_timeout = std::chrono::minutes(1);
  std::chrono::milliseconds idle_lifetime = std::chrono::minutes(10);  ///< Nothing else frees a dead peer's link.
  /// Neighbouring tensors travel together, up to so many values. A larger one goes alone, in slices of that size.
  std::int64_t bucket_values = std::int64_t{1} << 25;
  /// Makes the rendezvous for the two ends of one link. Its `get` gives up after `timeout`, or when interrupted.
  std::function<std::shared_ptr<Rendezvous>(std::uint64_t link)> rendezvous;
};

}  // namespace troupe
