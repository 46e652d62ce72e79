#include <random>

#include "apps/console/sample_list.h"
#include "apps/console/text.h"
#include "pipelines/monitor/diagnosis.h"
#include "pipelines/monitor/metric_history.h"
#include "pipelines/monitor/run_records.h"
#include "pipelines/monitor/sample_file.h"
#include "tests/helpers/program.h"

namespace troupe::testing {
namespace {

Series level(double early, double recent) {
  return {.count = 50, .last = recent, .early = early, .recent = recent};
}

TEST_CASE("the bottleneck follows from where a step's time goes") {
  Pulse pulse{.status = {.steps = 100}};
  History history{.series = {{"response/length_mean", level(100, 100)}, {"response/length_max", level(120, 120)}},
                  .settings = {{"rollout.max_staleness", "2"}, {"generator.max_batch", "64"}}};
  CHECK(bottleneck(pulse, history).empty());
  const auto says = [&](const std::string& words) { CHECK_THAT(bottleneck(pulse, history), ContainsSubstring(words)); };

  pulse.pace = {{"time/step", 10}, {"time/trainer_idle", 6}, {"time/generator_idle", 0}, {"tokens/trained", 6400}};
  says("The generator is the bottleneck: the trainer waits for it for 60%");
  history.settings.insert({{"cluster.launcher", "inline"}, {"run.dtype", "auto"}});
  CHECK_THAT(bottleneck(pulse, history, /*prefers_bf16=*/true), ContainsSubstring("set run.dtype to bf16"));
  CHECK_THAT(bottleneck(pulse, history, /*prefers_bf16=*/false), !ContainsSubstring("bf16"));
  history.settings.erase("cluster.launcher");
  history.series["response/length_max"] = level(250, 250);
  says("The generator is the bottleneck");  // Three steps leave time enough for it.
  history.series["response/length_max"] = level(500, 500);
  says("Long responses hold up the trainer, which waits for 60% of each step; raise rollout.max_staleness from 2 to 4");
  pulse.pace["time/reward_wait"] = 5;
  says("raise reward.workers");

  pulse.pace = {{"time/step", 10}, {"time/trainer_idle", 5}, {"time/generator_idle", 5}};
  history.settings["rollout.max_staleness"] = "0";
  history.settings["environment.kind"] = "command";
  says("alternate");
  pulse.pace = {{"time/step", 10}, {"time/trainer_idle", 9.5}, {"time/generator_idle", 9.5}};
  says("The environment is the bottleneck: the trainer and the generator both wait for 90%");
  pulse.pace = {{"time/step", 10}, {"time/checkpoint", 7}};
  says("raise checkpoint.every");
  pulse.pace = {{"time/step", 10}, {"time/weight_sync", 7}};
  says("cluster.weight_dtype");

  pulse.pace = {{"time/step", 10}};
  pulse.status.workers = {{.role = "policy"}, {.role = "critic"}};
  pulse.busy = {0.4, 0.0};
  says("raise policy.workers");
  pulse.busy = {0.4, 0.9};
  says("raise critic.workers");
  pulse.status.steps = 0;
  says("The clients set the pace");
}

TEST_CASE_METHOD(ProgramFixture, "the advice follows the settings in a run's folder") {
  succeed(tiny({"run.steps=1", "run.deterministic=true"}));
  const Pulse pulse{.status = {.steps = 100},
                    .pace = {{"time/step", 10}, {"time/trainer_idle", 6}, {"time/generator_idle", 0}}};
  const History history = folder_records(folder / "run")->history("");
  CHECK_THAT(bottleneck(pulse, history, /*prefers_bf16=*/true),
             ContainsSubstring("set run.dtype to bf16") && !ContainsSubstring("int8"));
}

TEST_CASE("each warning has its own cause") {
  const History healthy{.series = {{"reward/mean", level(0.1, 0.5)},
                                   {"reward/uniform_fraction", level(0.5, 0.5)},
                                   {"policy/entropy", level(1.0, 0.6)},
                                   {"offpolicy/logprob_gap", level(0.001, 0.02)},
                                   {"response/truncated_fraction", level(0.1, 0.1)}}};
  CHECK(training_warnings(healthy).empty());
  for (const auto& [metric, recent, words] : {std::tuple{"reward/uniform_fraction", 0.95, "Flat rewards: 95%"},
                                              {"policy/entropy", 0.1, "Entropy is collapsing, from 1 to 0.1"},
                                              {"offpolicy/logprob_gap", 0.3, "gap is growing"},
                                              {"response/truncated_fraction", 0.6, "60% of responses are truncated"}}) {
    History ill = healthy;
    ill.series[metric].recent = recent;
    REQUIRE(training_warnings(ill).size() == 1);
    CHECK_THAT(training_warnings(ill)[0], ContainsSubstring(words));
    ill.series.erase("reward/mean");
    CHECK(training_warnings(ill).empty());
  }
}

TEST_CASE("very short answers draw no warning for truncation or falling entropy") {
  History history{.series = {{"reward/mean", level(0.1, 0.9)},
                             {"policy/entropy", level(2.0, 0.1)},
                             {"response/truncated_fraction", level(1.0, 1.0)}}};
  history.settings["rollout.max_new_tokens"] = "3";
  CHECK(training_warnings(history).empty());
  history.settings["rollout.max_new_tokens"] = "64";
  CHECK(training_warnings(history).size() == 2);
}

TEST_CASE("a history stays small, and follows a file that is cut back") {
  const TempFolder folder;
  const auto write_steps = [&](int steps, int loss) {
    std::string rows = "{\"step\":1,\"eval/initial_loss\":7,\"policy/loss\":null}\n";
    for (int step = 2; step <= steps; ++step) rows += Json{{"step", step}, {"policy/loss", loss}}.dump() + "\n";
    write_file(folder / "metrics.jsonl", rows + "{\"step\":");
  };
  MetricHistory history(folder / "metrics.jsonl");
  write_steps(3000, 1);
  CHECK(history.read().series.at("policy/loss").count == 2999);
  CHECK(history.read().series.at("policy/loss").values.size() <= Downsampler::max_points);
  write_steps(3500, 2);
  const History again = history.read();
  CHECK((again.last_step == 3500 && again.series.at("policy/loss").early == 2));
  CHECK(again.series.at("eval/loss").last == 7);
}

TEST_CASE("the sample list passes every match once, in each direction, and holds few") {
  const TempFolder folder;
  std::string lines;
  for (int i = 0; i < 9000; ++i) {
    lines += Json{{"step", 1 + i / 10}, {"row", i}, {"sample", 0}, {"reward", i % 3 == 0 ? 1 : 0}}.dump() + "\n";
  }
  write_file(folder / "samples.jsonl", lines);
  console::SampleList list({.first_step = 31, .last_step = 870, .least_reward = 1});
  const auto row_after = [&](int move) {
    if (move != 0) list.move(move);
    while (const auto query = list.wanted(5, false)) list.take(*query, read_samples(folder / "samples.jsonl", *query));
    return list.rows().at(list.cursor()).row;
  };
  REQUIRE(row_after(0) == 8697);
  for (int row = 8694; row >= 300; row -= 3) REQUIRE(row_after(-1) == row);
  CHECK(row_after(-1) == 300);
  CHECK(list.rows().size() <= 2000);
  for (int row = 303; row <= 8697; row += 3) REQUIRE(row_after(1) == row);
  CHECK(row_after(-1'000'000) == 300);
  CHECK(row_after(1'000'000) == 8697);

  write_file(folder / "samples.jsonl", lines.substr(0, lines.find("\"step\":101}")));
  const SampleQuery news = list.wanted(5, true).value();
  list.take(news, read_samples(folder / "samples.jsonl", news));
  CHECK(row_after(0) == 999);
}

TEST_CASE("wrapped text keeps every character and fits its width") {
  const Texts pieces = {"a", "word", " ", "\n", "你", "e\u0301", "\x1b", "\t", "\xff"};
  const auto ink = [](const console::Lines& lines) {
    std::string text;
    for (const console::Line& line : lines) {
      for (const console::Cell& cell : line.cells()) text += cell.glyph == " " || cell.glyph == "\n" ? "" : cell.glyph;
    }
    return text;
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    for (int count = trial % 60; count > 0; --count) text += pieces[random() % pieces.size()];
    const int width = 4 + trial % 23;
    const console::Lines lines = console::Line(text).wrapped(width, 2);
    REQUIRE(ink(lines) == ink({console::Line(text)}));
    for (const console::Line& line : lines) {
      REQUIRE((line.width() <= width && (line.width() == 0 || !line.cells().front().glyph.empty())));
    }
  }
}

}  // namespace
}  // namespace troupe::testing
