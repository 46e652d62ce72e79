#include "actors/cluster/broadcast_plan.h"

#include <algorithm>
#include <set>
#include <utility>

namespace troupe {
namespace {
constexpr double rest_seconds = 0.25;
}  // namespace

void BroadcastPlan::publish(const WeightOffer& offer) {
  newest_ = offer;
  for (auto& [node, generator] : generators_) generator.holds.reset();
}

void BroadcastPlan::set_recipients(const Recipients& recipients) {
  std::map<std::int64_t, Generator> before = std::exchange(generators_, {});
  for (const Recipient& recipient : recipients.generators) {
    (generators_[recipient.node] = std::move(before[recipient.node])).host = recipient.host;
  }
}

std::vector<Delivery> BroadcastPlan::start(double now) {
  std::vector<Delivery> deliveries;
  if (!version()) return deliveries;

  std::map<std::string, TensorsAddress> on_host;
  std::set<std::string> awaited_on;
  std::map<std::string, int> serving;  // By endpoint.
  std::vector<TensorsAddress> sources;
  for (const auto& [node, generator] : generators_) {
    if (generator.holds && on_host.try_emplace(generator.host, *generator.holds).second) {
      sources.push_back(*generator.holds);
    }
    if (is_under_way(generator, now) && generator.transfer->crosses_hosts) {
      awaited_on.insert(generator.host);
      ++serving[generator.transfer->offer.source.endpoint];
    }
  }
  sources.push_back(newest_.source);  // Last, to spare the trainer.

  auto source = sources.begin();
  for (auto& [node, generator] : generators_) {
    if (generator.holds || generator.transfer || now < generator.rests_until) continue;
    Transfer transfer{.offer = newest_, .began = now, .crosses_hosts = true};
    if (const auto near = on_host.find(generator.host); near != on_host.end() && !generator.failed) {
      transfer.offer.source = near->second;
      transfer.crosses_hosts = false;
    } else if (!generator.failed) {
      while (source != sources.end() && serving[source->endpoint] >= fan_out) ++source;
      if (source == sources.end() || !awaited_on.insert(generator.host).second) continue;
      transfer.offer.source = *source;
      ++serving[source->endpoint];
    }
    generator.transfer = transfer;
    deliveries.push_back({.node = node, .offer = transfer.offer});
  }
  return deliveries;
}

void BroadcastPlan::finish(const Delivery& delivery, const std::optional<TensorsAddress>& held, double now) {
  const auto found = generators_.find(delivery.node);
  if (found == generators_.end() || !found->second.transfer) return;
  Generator& generator = found->second;
  const Transfer transfer = *std::exchange(generator.transfer, std::nullopt);
  // A version that was replaced meanwhile may have been freed, so its transfer does not count as a failure.
  if (!is_newest(delivery.offer)) return;
  generator.holds = held;
  generator.failed = !held;
  if (!held) generator.rests_until = now + rest_seconds;
  if (held && transfer.crosses_hosts) {
    const double seconds = now - transfer.began;
    usual_seconds_ = usual_seconds_ > 0.0 ? std::min(seconds, 2 * usual_seconds_) : seconds;
  }
}

std::optional<Version> BroadcastPlan::version() const {
  return newest_.source.endpoint.empty() ? std::nullopt : std::optional(newest_.version);
}

std::int64_t BroadcastPlan::behind() const {
  return version() ? std::ranges::count_if(generators_, [](const auto& entry) { return !entry.second.holds; }) : 0;
}

bool BroadcastPlan::is_newest(const WeightOffer& offer) const {
  return version() == offer.version && offer.incarnation == newest_.incarnation;
}

bool BroadcastPlan::is_under_way(const Generator& generator, double now) const {
  return generator.transfer && is_newest(generator.transfer->offer) &&
         now - generator.transfer->began < std::max(patience_seconds, 2 * usual_seconds_);
}

}  // namespace troupe
