#include "actors/cluster/broadcast_plan.h"

#include <catch2/catch_test_macros.hpp>

#include <map>
#include <set>

namespace troupe {
namespace {

WeightOffer offer(Version version, std::int64_t incarnation = 0) {
  return {.incarnation = incarnation, .version = version, .source = {.endpoint = "trainer", .id = 1}};
}

/// Generator `node` is on host `node / per_host`.
BroadcastPlan plan_for(std::int64_t hosts, std::int64_t per_host) {
  Recipients recipients;
  for (std::int64_t node = 0; node < hosts * per_host; ++node) {
    recipients.generators.push_back({node, std::to_string(node / per_host)});
  }
  BroadcastPlan plan;
  plan.set_recipients(recipients);
  return plan;
}

void succeed(BroadcastPlan& plan, const Delivery& delivery, double now) {
  plan.finish(delivery, TensorsAddress{.endpoint = std::to_string(delivery.node), .id = 1}, now);
}

TEST_CASE("a version crosses to each host once, in rounds that grow with the logarithm of the hosts") {
  constexpr std::int64_t hosts = 125;
  constexpr std::int64_t per_host = 8;
  BroadcastPlan plan = plan_for(hosts, per_host);
  CHECK(plan.start(0).empty());
  plan.publish(offer(1));

  int rounds = 0;
  std::multiset<std::int64_t> crossings;
  for (; plan.behind() > 0 && rounds < hosts; ++rounds) {
    std::map<std::string, int> served;
    for (const Delivery& delivery : plan.start(rounds)) {
      const std::string& source = delivery.offer.source.endpoint;
      if (source == "trainer" || std::stoi(source) / per_host != delivery.node / per_host) {
        crossings.insert(delivery.node / per_host);
        CHECK(++served[source] <= BroadcastPlan::fan_out);
      }
      succeed(plan, delivery, rounds + 1);
    }
  }
  CHECK(crossings.size() == hosts);
  CHECK(std::set(crossings.begin(), crossings.end()).size() == hosts);
  CHECK(rounds == 6);  // The hosts that have the version triple five times, and then each shares it locally.
}

TEST_CASE("a slow generator holds back nobody, and skips to the newest version") {
  BroadcastPlan plan = plan_for(1, 2);
  plan.publish(offer(1));
  const Delivery slow = plan.start(0).at(0);
  CHECK(plan.start(1).empty());  // The other generator on its host waits for that transfer.

  const Delivery neighbour = plan.start(BroadcastPlan::patience_seconds + 1).at(0);
  CHECK(neighbour.offer == offer(1));
  succeed(plan, neighbour, 7);
  for (const Version version : {2, 3}) {
    plan.publish(offer(version));
    const std::vector<Delivery> deliveries = plan.start(8);
    REQUIRE(deliveries.size() == 1);
    CHECK(deliveries[0].node == neighbour.node);
    succeed(plan, deliveries[0], 8);
  }

  succeed(plan, slow, 9);
  CHECK(plan.behind() == 1);
  CHECK(plan.start(9).at(0).offer.version == 3);
}

TEST_CASE("after a failed transfer a generator backs off, and then asks the trainer itself") {
  BroadcastPlan plan = plan_for(1, 2);
  plan.publish(offer(1));
  succeed(plan, plan.start(0).at(0), 1);
  const Delivery second = plan.start(1).at(0);
  CHECK(second.offer.source.endpoint == "0");
  plan.finish(second, std::nullopt, 2);
  CHECK(plan.start(2).empty());
  CHECK(plan.start(3).at(0).offer == offer(1));
}

TEST_CASE("a version of a lost incarnation is never passed on") {
  BroadcastPlan plan = plan_for(1, 2);
  plan.publish(offer(4));
  const Delivery old = plan.start(0).at(0);
  plan.publish({.incarnation = 1});
  CHECK(plan.start(1).empty());
  plan.publish(offer(4, 1));
  succeed(plan, old, 1);
  CHECK(plan.behind() == 2);
  CHECK(plan.start(1).at(0).offer == offer(4, 1));
}

}  // namespace
}  // namespace troupe
