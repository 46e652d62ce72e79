#include "actors/cluster/membership.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>
#include <utility>

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

constexpr SupervisionLimits default_limits{.max_restarts = 3, .join_timeout_seconds = 25, .silence_timeout_seconds = 8};

NodePlan plan(const std::string& role, std::int64_t rank = 0) {
  return {.name = role + "-" + std::to_string(rank), .host = "n1", .slots = {{.role = role, .rank = rank}}};
}

/// A cluster in simulated time, whose nodes come up at once and then send heartbeats.
struct Cluster : Launcher, Membership::Listener {
  std::map<std::string, std::int64_t> launches;
  std::map<std::string, std::int64_t> ids;
  std::set<std::string> frozen;
  std::set<std::string> absent;
  std::vector<Join> arriving;
  std::vector<NodeExit> exits;
  int rewinds = 0;
  std::optional<Failure> failure;
  Membership membership{
      {plan("generator"), plan("policy"), plan("policy", 1), plan("critic")}, default_limits, *this, *this};

  void pass(double seconds) {
    for (int tenth = 0; tenth < 10 * seconds; ++tenth) {
      membership.advance(0.1);
      for (const Join& join : std::exchange(arriving, {}))
        membership.mark_ready(ids[join.name] = membership.join(join).id);
      for (const auto& [name, id] : ids) {
        if (!frozen.contains(name)) membership.record_heartbeat({.node = id});
      }
    }
  }

  void start(const NodePlan& node, std::int64_t launch) override {
    launches[node.name] = launch;
    if (!absent.contains(node.name)) arriving.push_back({.name = node.name, .launch = launch, .pid = 7});
  }
  void kill(const std::string& name) override { frozen.erase(name); }
  std::vector<NodeExit> take_exits() override { return std::exchange(exits, {}); }

  void on_gone(const Node& node, const std::string& /*reason*/) override { ids.erase(node.plan.name); }
  void on_trainers_lost(const Failure& /*cause*/) override { ++rewinds; }
  void on_failure(const Failure& cause) override { failure = cause; }
};

TEST_CASE_METHOD(Cluster, "a node that sends heartbeats is never taken for dead, however long the run takes no step") {
  pass(3600);
  CHECK(membership.is_ready());
  for (const auto& [name, count] : launches) CHECK(count == 1);
}

TEST_CASE_METHOD(Cluster, "a frozen generator is started again within 10 s, and nobody else is") {
  pass(1);
  const std::int64_t old = ids.at("generator-0");
  frozen = {"generator-0"};
  pass(5);
  CHECK(membership.workers().at(1).state == "unresponsive");
  pass(4);
  CHECK(launches ==
        std::map<std::string, std::int64_t>{{"generator-0", 2}, {"policy-0", 1}, {"policy-1", 1}, {"critic-0", 1}});
  CHECK(rewinds == 0);
  CHECK(membership.record_heartbeat({.node = old}) == nullptr);
  CHECK_THROWS_WITH(membership.join({.name = "generator-0", .launch = 1}), ContainsSubstring("another process"));
}

TEST_CASE_METHOD(Cluster, "one dead rank starts every trainer again, and no generator") {
  pass(1);
  exits = {{.name = "policy-1", .cause = "killed"}, {.name = "policy-0", .cause = "its peer hung up"}};
  pass(1);
  CHECK(launches ==
        std::map<std::string, std::int64_t>{{"generator-0", 1}, {"policy-0", 2}, {"policy-1", 2}, {"critic-0", 2}});
  CHECK(rewinds == 1);
  CHECK(membership.is_ready());
}

TEST_CASE_METHOD(Cluster, "restarts are bounded unless the run gets further, and the first cause is the one reported") {
  pass(1);
  for (Version version = 1; version <= 10; ++version) {
    exits = {{.name = "critic-0", .cause = "bad luck"}};
    pass(1);
    membership.note_version(version);
  }
  REQUIRE(!failure);

  for (const char* cause : {"out of memory", "second", "third", "fourth"}) {
    CHECK(!failure);
    exits = {{.name = "critic-0", .cause = cause}};
    pass(20);
    membership.note_version(10);
  }
  REQUIRE(failure);
  CHECK(failure->role == "critic");
  CHECK(failure->host == "n1");
  CHECK_THAT(failure->cause, StartsWith("critic-0: out of memory") && ContainsSubstring("cluster.max_restarts"));
}

TEST_CASE_METHOD(Cluster, "a run goes on without a generator whose host stays down, if it has another") {
  membership = Membership({plan("generator"), plan("generator", 1), plan("policy")}, default_limits, *this, *this);
  pass(1);
  absent = {"generator-0", "generator-1"};
  frozen = {"generator-1"};
  pass(10);
  CHECK(membership.awaited() == "generator-1 on n1 (not started or not yet in touch)");
  pass(200);
  CHECK(launches.at("generator-1") == 4);
  CHECK(membership.workers().at(1).state == "exited");
  REQUIRE(!failure);
  frozen = {"generator-0"};
  pass(200);
  CHECK(failure);
}

TEST_CASE_METHOD(Cluster, "a node that never connects ends the launch within 30 s") {
  absent = {"policy-1"};
  pass(29);
  REQUIRE(failure);
  CHECK_THAT(failure->cause, StartsWith("policy-1 could not start"));
  CHECK(launches.at("policy-1") == 1);
}

TEST_CASE_METHOD(Cluster, "a generator that a user added may leave, and is not started again") {
  pass(1);
  const Node& added = membership.join({.host = "n2", .pid = 9});
  CHECK(added.plan.name == "generator-1");
  membership.mark_ready(added.id);
  membership.disconnect(added.id);
  pass(20);
  CHECK(!launches.contains("generator-1"));
  CHECK(membership.workers().at(2).state == "exited");
  CHECK(!failure);
}

}  // namespace
}  // namespace troupe
