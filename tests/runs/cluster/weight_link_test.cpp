#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(LiveCluster, "weights go over links, which are made again after a generator or the trainer dies") {
  launch({"cluster.weight_transport=collective", "generator.workers=2", "rollout.max_staleness=0"});
  wait_for_step(8);
  for (const std::string role : {"generator", "policy"}) {
    CAPTURE(role);
    const std::int64_t trainer = worker("policy").pid;
    kill_and_await_restart(role);
    wait_for_step(status().step + 8);
    CHECK((worker("policy").pid == trainer) == (role != "policy"));
  }
  stop();
  check_history();
  for (const Json& row : rows("run/metrics.jsonl")) CHECK(row.at("offpolicy/logprob_gap") < 1e-4);
  CHECK_THAT(read_file(folder / "run/logs/generator-1.log"), ContainsSubstring("come over Gloo"));
}

}  // namespace
}  // namespace troupe::testing
