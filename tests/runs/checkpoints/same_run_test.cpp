#include <csignal>

#include "tests/engines/hub/fake_hub.h"
#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

TEST_CASE_METHOD(SavedRun, "overrides are remembered until they are given again, and changes are logged") {
  succeed(resume(3, {"checkpoint={every: 1, keep: 100}", "algorithm.entropy_coef=0.25", "policy.schedule=cosine"}));
  CHECK_THAT(succeed(resume(4)).err,
             ContainsSubstring("changed since the launch before: run.steps from 3 to 4\n") &&
                 ContainsSubstring("as on an earlier command line: algorithm.entropy_coef, checkpoint.every, "));
  CHECK(names_in(store).size() == 4);
  CHECK_THAT(succeed(resume(5, {"policy.schedule=linear"})).err,
             ContainsSubstring("run.steps from 4 to 5, policy.schedule from cosine to linear\n"));

  // The run's own config.yaml counts as it is edited, and forgets nothing.
  std::string config = read_file(run / "config.yaml");
  config.replace(config.find("entropy_coef: 0.25"), 18, "entropy_coef: 0.5");
  write_file(run / "config.yaml", config);
  CHECK_THAT(succeed({"train", "run/config.yaml", "--resume"}).err,
             ContainsSubstring("changed since the launch before: algorithm.entropy_coef from 0.25 to 0.5\n"));
  CHECK_THAT(succeed(resume(6)).err, ContainsSubstring("changed since the launch before: run.steps from 5 to 6\n"));
  CHECK(names_in(store).size() == 6);
}

TEST_CASE_METHOD(SavedRun,
                 "remembered paths and commands hold in another folder, and a file's own members stay its own") {
  write_file(folder / "rows.jsonl", R"({"prompt": "1", "label": "2"})");
  const auto write_config = [&](const std::string& source) {
    write_file(folder / "run.yaml", "{extends: '" + tiny_config + "', run.dir: run, data.eval: {a: " + source + "}}");
  };
  write_config("rows.jsonl");
  Texts first = scored_by("response: 1", {"data.eval.b=rows.jsonl", "run.steps=1"});
  first.insert(first.begin(), {"train", "run.yaml"});
  succeed(first);

  write_config("'builtin:successor:eval'");
  fs::create_directory(folder / "elsewhere");
  const Result result = Process(folder / "elsewhere", {"train", "../run.yaml", "--resume", "run.steps=2"}).finish();
  INFO(result.err);
  REQUIRE(result.status == 0);
  const Json last = rows("run/metrics.jsonl").back();
  CHECK(last.at("reward/mean") == 1);
  CHECK(last.at("eval/a/responses") == 10);
  CHECK(last.at("eval/b/responses") == 1);
}

TEST_CASE_METHOD(SavedRun, "settings that may hold secrets are kept where only their owner reads them") {
  const auto with_key = [](const std::string& key) { return Texts{"cluster.env.API_KEY=" + key}; };
  succeed(resume(1, with_key("made-up-first")));
  const std::string log = succeed(resume(2, with_key("made-up-second"))).err;
  CHECK_THAT(log, ContainsSubstring("cluster.env from *** to ***") && !ContainsSubstring("made-up"));
  for (const auto& [name, content] : contents_of(run)) {
    CAPTURE(name);
    const bool is_private = fs::status(run / name).permissions() == (fs::perms::owner_read | fs::perms::owner_write);
    CHECK((is_private || content.find("made-up") == std::string::npos));
  }
}

TEST_CASE_METHOD(SavedRun, "after an edit of the reward's script, no step is trained on the old scores") {
  Process first(folder.path(), resume(1'000'000, scored_by("response: 1")));
  wait_for_steps(1);
  succeed({"control", "run", "pause"});
  wait_until([&] {
    succeed({"control", "run", "checkpoint"});
    return fs::exists(store) && !names_in(store).empty() && names_in(store).back().starts_with("step-") &&
           read_file(store / names_in(store).back() / "loop.json").find(R"("state":"scored")") != std::string::npos;
  });
  succeed({"control", "run", "stop"});
  REQUIRE(first.finish().status == 0);

  const int saved = saved_step();
  CHECK_THAT(
      succeed(resume(saved + 3, scored_by("response: 2"))).err,
      ContainsSubstring("reward: has changed since the checkpoint (score.py), so the untrained groups are scored"));
  for (const Json& row : rows("run/metrics.jsonl")) CHECK(row.at("reward/mean") == (row.at("step") > saved ? 2 : 1));
  CHECK_THAT(succeed(resume(saved + 4)).err, !ContainsSubstring("has changed"));
}

TEST_CASE_METHOD(SavedRun, "an edit of a module is noticed, though a docstring names its file") {
  write_file(folder / "score.py",
             "\"\"\"\nThe rule is in rule.py\n\"\"\"\nimport rule, troupe_reward\ntroupe_reward.serve(lambda response: "
             "rule.value)\n");
  write_file(folder / "rule.py", "value = 1");
  succeed(resume(1, {"reward={kind: command, command: python3 score.py}"}));
  write_file(folder / "rule.py", "value = 200");
  CHECK_THAT(succeed(resume(2)).err, ContainsSubstring("reward: has changed since the checkpoint (rule.py)"));
}

TEST_CASE_METHOD(SavedRun, "a change to any column, or to any byte of a LoRA base, is refused") {
  succeed({"train", tiny_config, "run.dir=base", "run.steps=1"});
  write_file(folder / "rows.jsonl", R"({"prompt": "1", "label": "2", "tests": 1})");
  succeed(resume(1, {"data.train=rows.jsonl", "model={path: base/model, lora.rank: 2}"}));
  std::string key;
  SECTION("a column") {
    write_file(folder / "rows.jsonl", R"({"prompt": "1", "label": "2", "tests": 2})");
    key = "data.train: columns";
  }
  SECTION("the base") {
    std::string weights = read_file(folder / "base/model/model.safetensors");
    weights[weights.size() - 4] ^= 1;
    write_file(folder / "base/model/model.safetensors", weights);
    key = "model.path: weights, whole";
  }
  const Result result = troupe(resume(2));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring(key));
}

TEST_CASE_METHOD(SavedRun, "a run stays on the hub's commit that it started from") {
  succeed({"train", tiny_config, "run.dir=base", "run.steps=1"});
  write_file(folder / "run.yaml",
             "{extends: '" + tiny_config + "', run.dir: run, model: {path: acme/small, lora.rank: 2}}");
  FakeHub hub;
  hub.script.files = contents_of(folder / "base/model");
  const std::string first = hub.script.commit;
  const auto train = [&](const std::string& steps) {
    const Result result = Process(folder.path(), {"train", "run.yaml", "--resume", steps},
                                  "unset HF_HUB_OFFLINE && export HF_ENDPOINT=" + hub.endpoint())
                              .finish();
    INFO(result.err);
    REQUIRE(result.status == 0);
    CHECK_THAT(read_file(run / "config.yaml"), ContainsSubstring("acme/small@" + first));
  };
  train("run.steps=1");
  hub.script.history[first] = hub.script.files;
  hub.script.commit = std::string(40, 'b');
  hub.script.files.at("model.safetensors").back() ^= 1;
  train("run.steps=2");
}

TEST_CASE_METHOD(SavedRun, "a resume refuses a model among its own checkpoints, and says how to go back") {
  succeed(resume(4, {"checkpoint.every=2"}));
  const auto before = contents_of(run);
  const Result result = troupe(resume(6, {"model.path=run/checkpoints/step-000002"}));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("model.path: is one of this run's checkpoints") &&
                             ContainsSubstring("move the later checkpoints out of " + store.string()));
  CHECK((contents_of(run) == before));
}

TEST_CASE_METHOD(SavedRun, "a resume refuses a server's folder") {
  Process server(folder.path(), {"serve", source_dir() / "configs/serve.yaml", "run.dir=run", "serve.port=0",
                                 "model.path=builtin:tiny"});
  wait_until([&] { return server.out().find("http://") != std::string::npos || server.has_exited(); });
  server.signal(SIGTERM);
  server.finish();
  const auto before = contents_of(run);
  const Result result = troupe(resume(2));
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("holds a server's models"));
  CHECK_THAT(troupe(tiny({})).err, ContainsSubstring("holds a server's models") && !ContainsSubstring("--resume"));
  CHECK((contents_of(run) == before));
}

}  // namespace
}  // namespace troupe::testing
