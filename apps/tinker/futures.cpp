#include "apps/tinker/futures.h"

#include <ranges>
#include <utility>

#include "engines/support/error.h"

namespace troupe::tinker {

bool Futures::is_open(const std::string& id, const Receipt& receipt) const {
  const auto found = futures_.find(id);
  if (found == futures_.end()) return false;
  if (found->second.receipt.fingerprint == receipt.fingerprint) return true;
  throw InputError(id + ": another request has used this seq_id; a model takes requests from one client");
}

std::optional<std::string> Futures::unclaimed(const std::string& prefix, const Receipt& receipt) const {
  for (auto at = futures_.lower_bound(prefix); at != futures_.end() && at->first.starts_with(prefix); ++at) {
    if (!at->second.claimed && at->second.receipt.fingerprint == receipt.fingerprint) return at->first;
  }
  return std::nullopt;
}

OnResult Futures::open(const std::string& id, const Receipt& receipt) {
  futures_[id] = {.receipt = receipt};
  Backlog& waiting = backlogs_.at(receipt.lane);
  ++waiting.requests;
  waiting.bytes += receipt.bytes;
  return [this, id, &waiting](Result result) {
    const auto found = futures_.find(id);
    if (found == futures_.end() || found->second.result) return;
    --waiting.requests;
    waiting.bytes -= found->second.receipt.bytes;
    found->second.result = std::move(result);
    found->second.forget_at = now_ + unclaimed_seconds_;
    deliver(found->second);
  };
}

bool Futures::wait(const std::string& id, Waiter waiter) {
  const auto found = futures_.find(id);
  if (found == futures_.end()) return false;
  found->second.claimed = true;
  found->second.polls.push_back({now_ + poll_seconds, std::move(waiter)});
  if (found->second.result) deliver(found->second);
  return true;
}

void Futures::deliver(Future& future) const {
  for (const Poll& poll : std::exchange(future.polls, {})) {
    future.forget_at = now_ + delivered_seconds;
    poll.waiter(&*future.result);
  }
}

void Futures::advance_to(double now) {
  now_ = now;
  std::erase_if(futures_, [now](const auto& entry) { return entry.second.result && entry.second.forget_at <= now; });
  for (Future& future : futures_ | std::views::values) {
    while (!future.polls.empty() && future.polls.front().deadline <= now) {
      const Waiter waiter = std::move(future.polls.front().waiter);
      future.polls.erase(future.polls.begin());
      waiter(nullptr);
    }
  }
}

}  // namespace troupe::tinker
