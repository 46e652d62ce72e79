#include "tests/runs/console/terminal.h"
#include "tests/runs/console/watched_run.h"

namespace troupe::testing {
namespace {

/// Scores a group of two after `delay` seconds, but not while the file `gate` exists.
Texts slow_reward(const TempFolder& folder, const std::string& delay) {
  write_file(folder / "grade.sh", "while read -r request; do\n  sleep " + delay + "\n  while [ -e '" +
                                      (folder / "gate").string() +
                                      "' ]; do sleep 0.1; done\n  echo '{\"scores\": [0, 1]}'\ndone\n");
  return {"reward.kind=command",        "reward.command=[sh, grade.sh]", "reward.concurrency=1",
          "reward.timeout_seconds=600", "rollout.samples_per_prompt=2",  "data.eval=null"};
}

TEST_CASE_METHOD(WatchedRun, "the console names the role that was slowed") {
  Texts slowed;
  Texts expected;
  SECTION("generator") {
    slowed = {"generator.max_batch=1", "rollout.max_new_tokens=48", "rollout.ignore_eos=true", "data.eval=null"};
    expected = {"The generator is the bottleneck", "generator.workers"};
  }
  SECTION("reward") {
    slowed = slow_reward(folder, "0.2");
    expected = {"The reward is the bottleneck", "reward.concurrency"};
  }
  SECTION("trainer") {
    slowed = {"algorithm.epochs=40"};
    expected = {"The trainer is the bottleneck", "algorithm.epochs"};
  }
  SECTION("a few long responses") {
    // The tiny model, with room for responses that go on until they happen to hold a stop text.
    succeed(tiny({"run.steps=1"}));
    std::filesystem::rename(folder / "run", folder / "seed");
    Json model = Json::parse(read_file(folder / "seed/model/config.json"));
    model["max_position_embeddings"] = 4096;
    write_file(folder / "seed/model/config.json", model.dump());
    slowed = {"model.path=./seed/model",     "data.eval=null",          "policy.lr=0",
              "rollout.max_new_tokens=3000", "rollout.ignore_eos=true", "rollout.stop=['11', '22']",
              "rollout.prompts_per_step=1",  "rollout.max_staleness=1"};
    expected = {"Long responses hold up the trainer", "rollout.max_staleness"};
  }
  start(slowed);
  wait_until([&] { return status()["step"] >= 5; });
  Terminal(folder.path(), {"run"}).shows(expected);
  wait_until([&] { return succeed({"status", "run"}).out.find(expected.front()) != std::string::npos; });
}

TEST_CASE_METHOD(WatchedRun, "a stall says who waits for what, and for how long") {
  start(slow_reward(folder, "0"));
  const Terminal console(folder.path(), {"run"});
  write_file(folder / "gate", "");
  console.shows({" stalled ", "the controller has been waiting"});
  const std::string stall = status()["stall"];
  CHECK_THAT(stall, ContainsSubstring(" s the controller has been waiting for") &&
                        ContainsSubstring("from the reward") && ContainsSubstring("scoring for "));
  CHECK(std::stoi(stall.substr(stall.find_first_of("0123456789"))) >= 10);
  CHECK_THAT(succeed({"status", "run"}).out, ContainsSubstring("the controller has been waiting for"));

  std::filesystem::remove(folder / "gate");
  console.shows({" running  step"});
}

}  // namespace
}  // namespace troupe::testing
