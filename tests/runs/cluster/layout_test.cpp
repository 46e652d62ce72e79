#include <catch2/catch_approx.hpp>

#include <csignal>
#include <set>

#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(LiveCluster, "4 policy workers, 2 critic workers and 1 generator learn the tiny task") {
  succeed(tiny(
      {"cluster.launcher=local", "policy.workers=4", "critic.workers=2", "algorithm.advantage=gae", "critic.lr=3e-4"}));
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(metrics.front().at("eval/initial_reward") < 0.3);
  CHECK(metrics.back().at("eval/reward") >= 0.6);
  CHECK(std::filesystem::exists(folder / "run/model/model.safetensors"));
  CHECK(std::filesystem::file_size(folder / "run/logs/policy-3.log") > 0);
  CHECK(processes().empty());
}

TEST_CASE_METHOD(LiveCluster, "a synchronous run across processes takes the steps that one process takes") {
  const Texts common = {"run.steps=4", "rollout.max_staleness=0", "algorithm.advantage=gae", "algorithm.kl.coef=0.1"};
  const auto train = [&](Texts overrides) {
    overrides.insert(overrides.end(), common.begin(), common.end());
    succeed(arguments(overrides));
  };
  train({"cluster.launcher=inline", "run.dir=alone"});
  train({"policy.workers=3", "critic.workers=2", "generator.workers=2", "reward.workers=2",
         "cluster.colocate=[[policy, critic]]"});
  const std::vector<Json> alone = rows("alone/metrics.jsonl");
  const std::vector<Json> spread = rows("run/metrics.jsonl");
  REQUIRE(spread.size() == 4);
  for (std::size_t step = 0; step < spread.size(); ++step) {
    for (const char* name : {"reward/mean", "policy/grad_norm", "critic/grad_norm", "critic/loss"}) {
      CAPTURE(step, name);
      CHECK(spread[step].at(name).get<double>() == Catch::Approx(alone[step].at(name).get<double>()).epsilon(1e-3));
    }
  }
}

TEST_CASE_METHOD(LiveCluster, "weights sent in bf16 widen the gap between sampler and trainer only slightly") {
  succeed(arguments({"run.steps=3", "rollout.max_staleness=0", "cluster.weight_dtype=bf16"}));
  const double gap = rows("run/metrics.jsonl").back().at("offpolicy/logprob_gap");
  CHECK(gap > 1e-5);
  CHECK(gap < 0.05);
}

TEST_CASE_METHOD(LiveCluster, "a generator joins a live run, takes the current weights and work, and leaves") {
  launch({});
  wait_for_step(3);
  const Json status = Json::parse(succeed({"status", "run", "--json"}).out);
  std::multiset<std::string> roles;
  std::set<std::int64_t> pids;
  for (const Json& each : status.at("workers")) {
    roles.insert(each.at("role").get<std::string>());
    pids.insert(each.at("pid").get<std::int64_t>());
    CHECK(each.at("state") == "running");
  }
  CHECK(roles == std::multiset<std::string>{"broadcaster", "controller", "generator", "policy", "reward"});
  CHECK(pids.size() == roles.size());

  const std::string log = read_file(folder / "run/logs/troupe.log");
  const std::size_t from = log.find("127.0.0.1:", log.find("the controller listens on"));
  const Texts join = {"node", "--role", "generator", "--controller",
                      log.substr(from, log.find_first_of(" ;\n", from) - from)};
  CHECK(troupe(join).status == 1);

  Texts with_keys = join;
  with_keys.insert(with_keys.end(), {"--keys", "run/keys.json"});
  Process added(folder.path(), with_keys);
  wait_until([&] {
    const RoleStatus work = worker("generator", 1).work;
    return work.version >= 3 && work.busy_seconds > 0;
  });
  added.signal(SIGTERM);
  added.finish();
  wait_until([&] { return worker("generator", 1).state == "exited"; });
  wait_for_step(this->status().step + 5);
  stop();
  check_history();
}

}  // namespace
}  // namespace troupe::testing
