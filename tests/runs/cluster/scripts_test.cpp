#include "tests/runs/cluster/live_cluster.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(LiveCluster, "a reward worker that starts after an edit runs the launch's scripts, in their folder") {
  write_file(folder / "pay.txt", "1");
  write_file(folder / "rules.py", "PAY = int(open('pay.txt').read())\n");
  write_file(folder / "score.py", "import rules, troupe_reward\ntroupe_reward.serve(lambda response: rules.PAY)\n");
  launch({"reward.kind=command", "reward.command=python3 score.py", "reward.concurrency=1"});
  wait_for_step(1);
  write_file(folder / "rules.py", "PAY = 10\n");
  write_file(folder / "score.py", "import troupe_reward\ntroupe_reward.serve(lambda response: 100)\n");
  kill_and_await_restart("reward");
  wait_for_step(status().step + 6);
  stop();
  for (const Json& row : rows("run/metrics.jsonl")) CHECK(row.at("reward/mean") == 1.0);
}

}  // namespace
}  // namespace troupe::testing
