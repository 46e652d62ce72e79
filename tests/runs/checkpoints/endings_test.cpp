#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <ranges>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

const char* any_launcher() {
  return GENERATE("cluster.launcher=inline", "cluster.launcher=local");
}

TEST_CASE_METHOD(SavedRun, "a reward that keeps failing ends the run saved, and the run goes on once it is mended") {
  const Texts settings = {any_launcher(), "checkpoint.every=0", "algorithm.minibatches=4"};
  const Result result = troupe(resume(9, scored_by("response, step: len(response) / (step < 6)", settings)));
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the reward failed") && ContainsSubstring("ZeroDivisionError"));
  CHECK_THAT(result.out, ContainsSubstring("--resume goes on from"));
  CHECK(recorded_steps() >= 3);
  CHECK(saved_step() == recorded_steps());

  succeed(resume(9, scored_by("response: len(response)", {"cluster.launcher=inline"})));
  check_records(9);
  CHECK_FALSE(fs::exists(run / "rolled-back"));
}

TEST_CASE_METHOD(SavedRun, "an environment that keeps failing ends the run saved, too") {
  write_file(folder / "game.py", R"(import os, troupe_environment
class Game:
    def step(self, action):
        with open("run/metrics.jsonl") as rows:
            assert len(rows.readlines()) < 3, "the sandbox is down"
        return {"done": True, "reward": len(action)}
troupe_environment.serve(Game)
)");
  const Result result = troupe(resume(1000, {"environment={kind: command, command: python3 game.py, concurrency: 1}",
                                             "rollout.prompts_per_step=1", "checkpoint.every=0"}));
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("the environment failed") && ContainsSubstring("the sandbox is down"));
  CHECK(saved_step() == recorded_steps());
}

TEST_CASE_METHOD(SavedRun, "a deterministic run that its reward ends resumes to the bytes of an unbroken one") {
  const Texts settings = {"run.deterministic=true", "checkpoint.every=0", "rollout.max_new_tokens=4"};
  const std::string reward = "response, step: len(set(response)) / (step < 6 or os.path.exists('mended'))";
  REQUIRE(troupe(resume(9, scored_by(reward, settings))).status == 1);
  write_file(folder / "mended", "");
  succeed(resume(9));
  Texts unbroken = resume(9, scored_by(reward, settings));
  unbroken.emplace_back("run.dir=unbroken");
  succeed(unbroken);
  CHECK(contents_of(run / "model") == contents_of(folder / "unbroken/model"));
}

TEST_CASE_METHOD(SavedRun, "a signal to every process of a run saves its last step") {
  Process process(folder.path(),
                  resume(1'000'000, scored_by("response: len(response)", {any_launcher(), "checkpoint.every=0"})));
  wait_for_steps(3);
  const int signal = GENERATE(SIGTERM, SIGUSR1);
  // The workers get the signal first.
  for (const pid_t each : processes_in(folder.path()) | std::views::reverse) ::kill(each, signal);
  const Result result = process.finish();
  INFO(result.err);
  CHECK(result.status == 75);
  CHECK(saved_step() == recorded_steps());
  wait_until([&] { return processes_in(folder.path()).empty(); });
}

TEST_CASE_METHOD(SavedRun, "Ctrl-Z saves the last step before the process is suspended, and the run then goes on") {
  const std::string kind = GENERATE("cluster.launcher=inline", "cluster.launcher=local", "run.kind=sft");
  Process process(folder.path(),
                  resume(1'000'000, {kind, "checkpoint.every=0", "data={eval: null, completion_key: label}"}), as_job);
  int step = 0;
  for (int time = 0; time < 2; ++time) {
    wait_for_steps(step + 3);
    process.signal(SIGTSTP);
    wait_until([&] { return process.is_suspended(); });
    step = recorded_steps();
    CHECK(saved_step() == step);
    process.signal(SIGCONT);
  }
  wait_for_steps(step + 3);
  process.signal(SIGTERM);
  CHECK(process.finish().status == 75);
  CHECK_FALSE(fs::exists(run / "rolled-back"));
  if (kind != "run.kind=sft") check_records(saved_step());
}

TEST_CASE_METHOD(SavedRun, "Ctrl-Z does not wait for an evaluation, and the rows that do are not lost") {
  // The evaluation of step 2 never ends, and that of step 4 waits for it.
  Texts arguments =
      resume(9, scored_by("response, step, evaluation: time.sleep(1000 * (evaluation and step == 2)) or 0",
                          {"eval={every: 2, max_rows: 1}", "checkpoint.every=100"}));
  arguments.insert(arguments.end(), {"reward.concurrency=2", "reward.timeout_seconds=1000"});
  Process process(folder.path(), arguments, as_job);
  wait_until([&] {
    return fs::exists(run / "samples.jsonl") && std::ranges::count(read_file(run / "samples.jsonl"), '\n') == 256;
  });
  process.signal(SIGTSTP);
  wait_until([&] { return process.is_suspended(); });
  process.signal(SIGKILL);
  process.finish();
  CHECK(saved_step() == 4);
  CHECK(recorded_steps() == 1);
  succeed(resume(5, scored_by("response: 0")));
  check_records(5);
}

TEST_CASE_METHOD(SavedRun, "the records of steps that no checkpoint holds are moved aside") {
  Process killed(folder.path(), resume(1'000'000, {"checkpoint.every=0"}));
  wait_for_steps(3);
  killed.signal(SIGKILL);
  killed.finish();
  const std::string metrics = read_file(run / "metrics.jsonl");
  const std::string samples = read_file(run / "samples.jsonl");
  CHECK_THAT(succeed(resume(2)).err, ContainsSubstring((run / "rolled-back/after-step-0").string()));
  CHECK(read_file(run / "rolled-back/after-step-0/metrics.jsonl") == metrics);
  CHECK((read_file(run / "rolled-back/after-step-0/samples.jsonl") == samples));
  check_records(2);
}

TEST_CASE_METHOD(SavedRun, "a live run that is moved writes on in its own folder, and not in the next of that name") {
  Process moved(folder.path(), resume(1'000'000, {"checkpoint.every=1"}));
  wait_for_steps(2);
  fs::rename(run, folder / "moved");
  succeed(tiny({"run.steps=2", "run.seed=7"}));
  const auto next_run = contents_of(run);
  const auto steps = [&] { return std::ranges::count(read_file(folder / "moved/metrics.jsonl"), '\n'); };
  wait_until([&, enough = steps() + 3] { return steps() >= enough; });
  moved.signal(SIGTERM);
  const Result result = moved.finish();
  CHECK(result.status == 75);
  CHECK_THAT(result.out, ContainsSubstring((folder / "moved/model").string()));
  CHECK_THAT(result.err, !ContainsSubstring("/proc/"));
  CHECK((contents_of(run) == next_run));
  succeed({"train", "moved/config.yaml", "--resume", "run.steps=" + std::to_string(steps() + 1)});
}

}  // namespace
}  // namespace troupe::testing
