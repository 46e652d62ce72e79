#include "engines/weight_sync/offers.h"

#include <algorithm>

#include "engines/weight_sync/transfer_protocol.h"

namespace troupe::transfer {

Offers::Offers() : next_id_(random_id()) {}

std::uint64_t Offers::add(const std::shared_ptr<const NamedTensors>& tensors, Hold hold) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(offers_, [](const auto& entry) { return entry.second.tensors.expired(); });
  auto found = std::ranges::find_if(offers_, [&](const auto& entry) {
    const auto& known = entry.second.tensors;
    return !known.owner_before(tensors) && !tensors.owner_before(known) && known.lock() == tensors;
  });
  if (found == offers_.end()) found = offers_.emplace(next_id_++, Offer{.tensors = tensors}).first;
  if (hold == Hold::until_released) {
    found->second.held = tensors;
    ++found->second.releases_due;
  }
  return found->first;
}

std::shared_ptr<const NamedTensors> Offers::find(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto found = offers_.find(id);
  return found != offers_.end() ? found->second.tensors.lock() : nullptr;
}

void Offers::release(std::uint64_t id) {
  std::shared_ptr<const NamedTensors> freed_outside_lock;
  const std::scoped_lock lock(mutex_);
  const auto found = offers_.find(id);
  if (found == offers_.end() || found->second.releases_due == 0) return;
  if (--found->second.releases_due == 0) freed_outside_lock.swap(found->second.held);
}

}  // namespace troupe::transfer
