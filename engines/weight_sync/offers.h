#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "engines/weight_sync/tensor_exchange.h"

namespace troupe::transfer {

/// The tensors that this process has offered, by id. Safe to share between threads.
class Offers {
 public:
  Offers();

  std::uint64_t add(const std::shared_ptr<const NamedTensors>& tensors, Hold hold);

  /// Null once nobody holds them.
  std::shared_ptr<const NamedTensors> find(std::uint64_t id);
  void release(std::uint64_t id);

 private:
  struct Offer {
    std::weak_ptr<const NamedTensors> tensors;
    std::shared_ptr<const NamedTensors> held;
    std::int64_t releases_due = 0;
  };

  std::mutex mutex_;
  std::map<std::uint64_t, Offer> offers_;
  std::uint64_t next_id_;  ///< Starts at random, so that a process restarted on the same port honours no old address.
};

}  // namespace troupe::transfer
