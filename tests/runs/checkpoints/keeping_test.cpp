#include <catch2/generators/catch_generators.hpp>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

/// Evaluation peaks at step 4, which `checkpoint.every` does not save.
const char* const peaks = "response, step, evaluation: {'reward': -abs(step - 4), 'loss': step} if evaluation else 0";

TEST_CASE_METHOD(SavedRun, "the best step by evaluation is kept, across resumes too") {
  const std::string launcher = GENERATE("cluster.launcher=inline", "cluster.launcher=local");
  const Result result =
      succeed(resume(9, scored_by(peaks, {launcher, "eval.every=2", "checkpoint={every: 3, keep: 1}"})));
  CHECK(names_in(store) == Texts{"step-000004", "step-000009"});
  CHECK_THAT(result.out, ContainsSubstring("best by evaluation: " + (store / "step-000004").string()));
  succeed(resume(13, {"cluster.launcher=inline"}));
  CHECK(names_in(store) == Texts{"step-000004", "step-000013"});

  // It is a whole checkpoint, so the run can go back to it.
  fs::rename(store / "step-000013", folder / "step-000013");
  CHECK_THAT(succeed(resume(6)).err, ContainsSubstring("resuming from " + (store / "step-000004").string()));
  check_records(6);
  CHECK(rows("run/rolled-back/after-step-4/metrics.jsonl").size() == 9);
}

TEST_CASE_METHOD(SavedRun, "after a change of the reward, the best from before stays beside the best since") {
  succeed(
      resume(3, scored_by("response, step: 100 + (step == 2)", {"eval.every=2", "checkpoint={every: 100, keep: 1}"})));
  const Result result = succeed(resume(7, scored_by(peaks)));
  CHECK(names_in(store) == Texts{"step-000002", "step-000004", "step-000007"});
  CHECK_THAT(result.out, ContainsSubstring("best by evaluation: " + (store / "step-000004").string()));
}

TEST_CASE_METHOD(SavedRun, "checkpoint.best names its metric, or none") {
  const Texts settings = scored_by(peaks, {"eval.every=2", "checkpoint={every: 3, keep: 1}"});
  const auto with_best = [&](const std::string& best) {
    fs::remove_all(run);
    Texts arguments = resume(9, settings);
    arguments.push_back("checkpoint.best=" + best);
    return arguments;
  };
  succeed(with_best("eval/reward/loss"));
  CHECK(names_in(store) == Texts{"step-000002", "step-000009"});
  succeed(with_best("null"));
  CHECK(names_in(store) == Texts{"step-000009"});
  const Result misspelt = troupe(with_best("eval/rewrad"));
  CHECK(misspelt.status == 2);
  CHECK_THAT(misspelt.err, ContainsSubstring("checkpoint.best: this run's evaluation does not report 'eval/rewrad'"));
}

TEST_CASE_METHOD(SavedRun, "weights that are not finite replace neither a checkpoint nor the export") {
  succeed(resume(5));
  const auto model = contents_of(run / "model");
  const auto checkpoints = contents_of(store);
  const Result result = troupe(resume(20, {"policy.lr=1e39"}));
  CHECK(result.status == 1);
  CHECK((contents_of(run / "model") == model));
  CHECK((contents_of(store) == checkpoints));
  for (const std::string& name : names_in(run)) CHECK_FALSE((name.starts_with("model-") || name.starts_with(".draft")));
}

TEST_CASE_METHOD(SavedRun, "files that a user puts into the export or a checkpoint stay") {
  succeed(resume(2, {"checkpoint={keep: 1, best: null}"}));
  fs::create_directory(run / "model/onnx");
  write_file(run / "model/onnx/model.onnx", "converted");
  write_file(run / "model/README.md", "my card");
  write_file(run / "model/tokenizer_config.json", "edited");
  write_file(run / "model/config.json", "edited too");
  write_file(store / "step-000002/scores.txt", "my scores");
  const std::string weights = read_file(run / "model/model.safetensors");
  succeed(resume(4));
  CHECK((read_file(run / "model/model.safetensors") != weights));
  CHECK(read_file(run / "model/onnx/model.onnx") == "converted");
  CHECK(read_file(run / "model/README.md") == "my card");
  CHECK(read_file(run / "model/tokenizer_config.json") == "edited");
  CHECK(read_file(run / "model/config.json.earlier") == "edited too");
  CHECK(Json::parse(read_file(run / "model/config.json")).contains("model_type"));
  CHECK(contents_of(store / "left-in-step-000002") == std::map<std::string, std::string>{{"scores.txt", "my scores"}});
}

}  // namespace
}  // namespace troupe::testing
