#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <utility>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

/// The step and row of each line.
std::vector<std::pair<int, int>> evaluated_rows(const std::vector<Json>& samples) {
  std::vector<std::pair<int, int>> places;
  places.reserve(samples.size());
  for (const Json& sample : samples) places.emplace_back(sample.at("step"), sample.at("row"));
  return places;
}

TEST_CASE_METHOD(SavedRun,
                 "a run saves each evaluation's responses once, within eval.max_rows and eval.max_new_tokens") {
  succeed(resume(2, {"eval={every: 2, max_rows: 2, max_new_tokens: 3}", "rollout.ignore_eos=true"}));
  succeed(resume(3));
  const std::vector<Json> samples = rows("run/eval_samples.jsonl");
  CHECK(evaluated_rows(samples) == std::vector<std::pair<int, int>>{{0, 0}, {0, 1}, {2, 0}, {2, 1}, {3, 0}, {3, 1}});
  const Json trained = rows("run/samples.jsonl").front();
  for (const auto& field : trained.items()) CHECK(samples.back().contains(field.key()));
  CHECK(samples.back().at("source") == "eval");
  const Json last = rows("run/metrics.jsonl").back();
  CHECK(last.at("eval/responses") == 2);
  CHECK(last.at("eval/length_mean") == 3);
  CHECK(last.at("response/length_max") == 1);
}

TEST_CASE_METHOD(SavedRun, "troupe eval saves its responses, replaces none, and leaves the folder fit for a run") {
  const Texts evaluate = {"eval", tiny_config, "run.dir=run"};
  const Json metrics = Json::parse(succeed(evaluate).out);
  const std::string first = read_file(run / "eval_samples.jsonl");
  CHECK(metrics.at("eval/responses") == parse_lines(first).size());

  succeed(tiny({"run.steps=1"}));
  CHECK(read_file(run / "evals/1/eval_samples.jsonl") == first);
  const std::string own = read_file(run / "eval_samples.jsonl");
  CHECK_THAT(succeed(evaluate).err, ContainsSubstring((run / "evals/2/eval_samples.jsonl").string()));
  CHECK(read_file(run / "evals/2/eval_samples.jsonl") == first);
  CHECK(read_file(run / "eval_samples.jsonl") == own);
}

TEST_CASE_METHOD(SavedRun, "a stopped run that is ended at its saved step evaluates that step") {
  const Texts settings{GENERATE("run.kind=rl", "run.kind=sft"), "data.completion_key=label", "eval.every=0"};
  Process process(folder.path(), resume(1'000'000, settings));
  wait_for_steps(2);
  process.signal(SIGTERM);
  REQUIRE(process.finish().status == 75);
  const int step = saved_step();
  CHECK_THAT(succeed(resume(step, settings)).out, ContainsSubstring(" after step " + std::to_string(step)));
  CHECK(recorded_steps() == step);
  const std::string records = read_file(run / "metrics.jsonl");
  succeed(resume(step, settings));
  CHECK(read_file(run / "metrics.jsonl") == records);
}

TEST_CASE_METHOD(SavedRun, "an evaluation that is requested during a pause joins its step's row") {
  const std::string kind = GENERATE("rl", "sft");
  Process process(folder.path(), resume(1'000'000, {"run.kind=" + kind, "data.completion_key=label", "eval.every=0"}));
  wait_for_steps(2);
  succeed({"control", "run", "pause"});
  wait_until([&] { return Json::parse(succeed({"status", "run", "--json"}).out).at("state") == "paused"; });
  const int step = recorded_steps();
  succeed({"control", "run", "evaluate"});
  succeed({"control", "run", "resume"});
  wait_for_steps(step + 2);
  process.signal(SIGTERM);
  REQUIRE(process.finish().status == 75);
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  CHECK(std::cmp_equal(metrics.size(), metrics.back().at("step").get<int>()));
  CHECK(metrics.at(step - 1).contains("policy/loss"));
  CHECK(metrics.at(step - 1).contains(kind == "rl" ? "eval/reward" : "eval/loss"));
}

}  // namespace
}  // namespace troupe::testing
