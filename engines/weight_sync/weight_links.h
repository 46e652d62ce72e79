#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engines/devices/placement.h"
#include "engines/weight_sync/tensor_exchange.h"

namespace troupe {

namespace links {
class ReceivingEnd;
}  // namespace links

struct LinkSettings {
  Placement placement;                ///< Tensors arrive on its device, in its type.
  std::string device_identity;        ///< Of `placement`, as engines/devices/devices.h gives it.
  std::string address = "127.0.0.1";  ///< Where this end listens.
  bool between_cpus = false;          ///< Whether to link those too, over Gloo.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< For each slice of a tensor, of 64 MiB at most.
  std::chrono::milliseconds connect_timeout = std::chrono::minutes(1);
  std::chrono::milliseconds idle_lifetime = std::chrono::minutes(10);  ///< Nothing else frees a dead peer's link.
};

/// Moves weights from device to device, over a group of two ranks for each pair of processes. The exchange carries only
/// what they agree on. A link is made when it is first needed, and again after it has failed. Each has its own thread
/// and stream in the sender, which therefore outlives any receiver. One a process; safe to share between threads.
class WeightLinks {
 public:
  /// From now on, whatever the exchange offers can be fetched over a link.
  WeightLinks(std::shared_ptr<TensorExchange> exchange, LinkSettings settings);

  /// The same tensors, but with each claim among them read over a link, unless its process is on this very GPU or on
  /// another kind of device. Never blocks; reading throws TransferError.
  std::shared_ptr<const NamedTensors> route(const std::shared_ptr<const NamedTensors>& tensors);

 private:
  struct Cached {
    std::shared_ptr<links::ReceivingEnd> link;
    std::chrono::steady_clock::time_point used;
  };

  std::shared_ptr<links::ReceivingEnd> link_to(const std::string& endpoint);

  std::shared_ptr<TensorExchange> exchange_;
  LinkSettings settings_;
  std::mutex mutex_;
  std::map<std::string, Cached> links_;
};

}  // namespace troupe
