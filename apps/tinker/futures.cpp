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
    found->second.result_bytes = held_bytes(result) + std::ssize(id);
    waiting.unclaimed_bytes += found->second.result_bytes;
    found->second.result = std::move(result);
    found->second.forget_at = now_ + unclaimed_seconds_;
    deliver(id, found->second);
  };
}

bool Futures::wait(const std::string& id, Waiter waiter) {
  const auto found = futures_.find(id);
  if (found == futures_.end()) return false;
  found->second.claimed = true;
  found->second.polls.push_back({now_ + poll_seconds, std::move(waiter)});
  if (found->second.result) deliver(id, found->second);
  return true;
}

void Futures::deliver(const std::string& id, Future& future) {
  if (future.polls.empty()) return;
  future.forget_at = now_ + delivered_seconds;
  for (const Poll& poll : std::exchange(future.polls, {})) poll.waiter(&*future.result);
  if (future.delivered) return;
  uncount(future);
  future.delivered = true;
  delivered_bytes_ += future.result_bytes;
  delivered_.push_back(id);
  for (; delivered_.size() > 1; delivered_.pop_front()) {
    const auto oldest = futures_.find(delivered_.front());
    if (oldest == futures_.end() || !oldest->second.delivered) continue;
    if (delivered_bytes_ <= most_delivered_bytes_) break;
    uncount(oldest->second);
    futures_.erase(oldest);
  }
}

void Futures::uncount(const Future& future) {
  (future.delivered ? delivered_bytes_ : backlogs_.at(future.receipt.lane).unclaimed_bytes) -= future.result_bytes;
}

void Futures::advance_to(double now) {
  now_ = now;
  std::erase_if(futures_, [this](const auto& entry) {
    const bool is_old = entry.second.result && entry.second.forget_at <= now_;
    if (is_old) uncount(entry.second);
    return is_old;
  });
  for (Future& future : futures_ | std::views::values) {
    while (!future.polls.empty() && future.polls.front().deadline <= now) {
      const Waiter waiter = std::move(future.polls.front().waiter);
      future.polls.erase(future.polls.begin());
      waiter(nullptr);
    }
  }
}

}  // namespace troupe::tinker
