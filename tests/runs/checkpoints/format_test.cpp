#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <chrono>
#include <span>

#include "tests/runs/checkpoints/saved_run.h"

namespace troupe::testing {
namespace {

bool starts_with(const Json& whole, const Json& start) {
  return whole.size() >= start.size() && std::equal(start.begin(), start.end(), whole.begin());
}

/// `metrics` start with the steps of `original`.
void check_repeats(std::span<const Json> metrics, const std::vector<Json>& original) {
  for (std::size_t row = 0; row < original.size(); ++row) {
    for (const auto& item : original[row].items()) {
      CAPTURE(row, item.key());
      CHECK(metrics[row].at(item.key()).get<double>() ==
            Catch::Approx(item.value().get<double>()).epsilon(1e-3).margin(1e-5));
    }
  }
}

// Never change the files in format-1/ and format-1-project/: they stand for the checkpoints that users have.
TEST_CASE_METHOD(SavedRun, "a checkpoint of format 1 resumes, with its critic and its half-generated responses") {
  fs::copy(source_dir() / "tests/runs/checkpoints/format-1", run, fs::copy_options::recursive);
  const Json loop = Json::parse(read_file(store / names_in(store).front() / "loop.json"));
  const int saved = loop.at("step");
  succeed({"train", "run/config.yaml", "--resume", "run.steps=" + std::to_string(saved + 4)});

  // The next two steps were sampled already, so they repeat those of the run that saved it, moments and all.
  const std::vector<Json> metrics = rows("run/metrics.jsonl");
  const std::vector<Json> original = rows("run/next_steps.jsonl");
  REQUIRE(metrics.size() == 4);
  REQUIRE(original.size() == 2);
  check_repeats(metrics, original);

  const std::vector<Json> samples = rows("run/samples.jsonl");
  int continued = 0;
  for (const Json& group : loop.at("groups")) {
    for (const Json& response : group.at("responses")) {
      const auto found = std::ranges::find_if(samples, [&](const Json& sample) {
        return sample.at("step") == group.at("step") && starts_with(sample.at("response_ids"), response.at("tokens")) &&
               starts_with(sample.at("versions"), response.at("versions"));
      });
      REQUIRE(found != samples.end());
      if (!response.at("tokens").empty() && found->at("response_ids") != response.at("tokens")) ++continued;
    }
  }
  CHECK(continued > 0);
}

TEST_CASE_METHOD(SavedRun, "run folders of format 1 resume, with the overrides that they were started with") {
  const std::string name = GENERATE("grpo", "ppo-lora", "sft");
  CAPTURE(name);
  fs::copy(source_dir() / "tests/runs/checkpoints/format-1-project", folder.path(), fs::copy_options::recursive);
  const std::string before = read_file(folder / name / "metrics.jsonl");
  const std::vector<Json> original = rows(name + ".next_steps.jsonl");
  const Result result =
      succeed({"train", name + ".yaml", "--resume", "run.steps=" + original.back().at("step").dump()});
  CHECK_THAT(result.err, !ContainsSubstring("warning"));
  CHECK(read_file(folder / name / "metrics.jsonl").starts_with(before));
  const std::vector<Json> metrics = rows(name + "/metrics.jsonl");
  check_repeats(std::span(metrics).last(original.size()), original);
  CHECK(Json::parse(succeed({"status", name, "--json"}).out).at("state") == "done");
}

TEST_CASE_METHOD(SavedRun, "a run of format 1 goes on without the rows that are now bad") {
  fs::copy(source_dir() / "tests/runs/checkpoints/format-1-project", folder.path(), fs::copy_options::recursive);
  CHECK_THAT(troupe({"train", "bad-row.yaml", "--resume"}).err, ContainsSubstring("bad_rows"));
  CHECK_THAT(succeed({"train", "bad-row.yaml", "--resume", "data.bad_rows=skip", "run.steps=3"}).err,
             ContainsSubstring("the run goes on without them"));
  CHECK_THAT(succeed({"train", "bad-row.yaml", "--resume", "run.steps=5"}).err, !ContainsSubstring("without them"));
  CHECK(rows("bad-row/metrics.jsonl").size() == 5);
  for (const Json& sample : rows("bad-row/samples.jsonl")) CHECK((sample.at("step") <= 2 || sample.at("row") != 1));
}

TEST_CASE_METHOD(SavedRun,
                 "a run that kept no overrides still has those of keys that its file sets, until that is edited") {
  const fs::path config = folder / "run.yaml";
  write_file(config, "{extends: '" + tiny_config + "', run: {dir: run, steps: 3}}");
  const bool is_edited = GENERATE(false, true);
  succeed({"train", "run.yaml", "run.steps=2"});
  fs::remove(run / "overrides.yaml");
  fs::last_write_time(config, fs::last_write_time(run / "config.yaml") + std::chrono::hours(is_edited ? 1 : -1));
  succeed({"train", "run.yaml", "--resume"});
  CHECK(recorded_steps() == (is_edited ? 3 : 2));
}

}  // namespace
}  // namespace troupe::testing
