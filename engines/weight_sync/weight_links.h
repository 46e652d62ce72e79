#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engines/weight_sync/link_settings.h"
#include "engines/weight_sync/tensor_exchange.h"

namespace troupe {

namespace links {
class ReceivingEnd;
}  // namespace links

/// Moves weights from device to device, over a link: an NCCL or Gloo group of two ranks for each pair of processes. The
/// exchange's streams still carry the names and shapes. A link is made when it is first needed, and again after it has
/// failed. Each link has its own GPU stream in the sender, so the sender survives the loss of any receiver. Each
/// process has one WeightLinks; safe to share between threads.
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
