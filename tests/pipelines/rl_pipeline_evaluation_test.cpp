#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "pipelines/rl/evaluation.h"
#include "tests/helpers/scripted_run.h"

namespace troupe::scripted {
namespace {

TrainResult run_evaluation(const EvalSettings& settings, std::uint64_t seed, const GivenEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& evaluated) {
  RunObserver nobody;
  return run_driver(*inline_deployment(engines), [&](const auto& /*checkpoint*/) {
    return std::make_shared<EvalDriver>(Evaluation({.seed = seed, .eval = settings}, sources), evaluated, nobody);
  });
}

TEST_CASE("an evaluation measures one version, and its score equals the offline one") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Run run;
    run.settings.seed = seed;
    run.settings.steps = 7;
    run.settings.eval.samples = 2;
    run.add_evaluation(3, 9);
    run.add_delays(seed);
    REQUIRE(ending_of(run.train()) == "done");

    REQUIRE(numbers_of(run.rows) == std::vector<std::int64_t>{0, 1, 2, 3, 4, 5, 6, 7});
    REQUIRE(run.evaluations.size() == 4);
    for (const Run::Step& row : run.rows) {
      Metrics expected = row.number == 0 ? Metrics{} : run.steps[row.number - 1].metrics;
      if (row.number % 3 == 0 || row.number == 7) {
        Run offline;
        TrainResult outcome = run_evaluation(run.settings.eval, seed, {offline.generator, offline.reward},
                                             run.data.eval, weights(row.number));
        REQUIRE(ending_of(outcome) == "done");
        REQUIRE(static_cast<std::int64_t>(outcome.initial_evaluation.at("eval/reward")) == row.number);
        expected.merge(outcome.initial_evaluation);
      }
      REQUIRE(row.metrics == expected);
    }
  }
}

TEST_CASE("several sources are reported together and by name") {
  Run run;
  run.add_evaluation(0, 1, "easy");
  run.add_evaluation(0, 3, "hard");
  run.settings.eval.max_new_tokens = 2;
  run.generator->length = [](Token, std::uint64_t) { return 4; };
  run.reward->judge = [](const std::string& label, const std::string&) {
    return label == "0" ? Score{2.0, Verdict::correct} : Score{0.0, Verdict::wrong};
  };
  REQUIRE(ending_of(run.train()) == "done");

  REQUIRE(run.evaluations.size() == 2);
  const Metrics& metrics = run.evaluations.at(6);
  CHECK(metrics.at("eval/easy/reward") == 2.0);
  CHECK(metrics.at("eval/hard/reward") == Catch::Approx(2.0 / 3));
  CHECK(metrics.at("eval/reward") == 1.0);
  CHECK(metrics.at("eval/accuracy") == 0.5);
  CHECK(metrics.at("eval/responses") == 4.0);
  CHECK(metrics.at("eval/length_mean") == 2.0);
  CHECK(metrics.at("eval/truncated_fraction") == 1.0);
}

TEST_CASE("an evaluation reports mean@k, pass@k, the scores' own metrics and their errors") {
  Run run;
  run.add_evaluation(0, 2);
  run.settings.eval.samples = 4;
  std::map<std::string, int> seen;
  // Row 0 has one right response of four, and row 1 one that cannot be scored.
  run.reward->judge = [&](const std::string& label, const std::string&) {
    if (seen[label]++ % 4 != 0) return Score{.verdict = Verdict::wrong, .metrics = {{"format", 0.5}}};
    return label == "0" ? Score{1.0, Verdict::correct} : Score{.verdict = Verdict::grader_error, .error = "timed out"};
  };
  const Metrics metrics =
      run_evaluation(run.settings.eval, 0, {run.generator, run.reward}, run.data.eval, weights(0)).initial_evaluation;
  CHECK(metrics.at("eval/mean@4") == 0.125);
  CHECK(metrics.at("eval/pass@1") == 0.125);
  CHECK(metrics.at("eval/pass@2") == Catch::Approx(0.25));
  CHECK(metrics.at("eval/pass@4") == 0.5);
  CHECK(metrics.at("eval/reward/format") == 0.5);
  CHECK(metrics.at("eval/grader_errors") == 1.0);
}

TEST_CASE("accuracy and pass@k are reported only where there are right answers") {
  const auto evaluate = [](const std::vector<Score>& cycle) {
    Run run;
    run.add_evaluation(0, 1);
    run.settings.eval.samples = 4;
    std::size_t calls = 0;
    run.reward->judge = [&](const std::string&, const std::string&) { return cycle[calls++ % cycle.size()]; };
    return run_evaluation(run.settings.eval, 0, {run.generator, run.reward}, run.data.eval, weights(0))
        .initial_evaluation;
  };
  const Metrics shaped = evaluate({{0.1}, {1.0}});
  CHECK(shaped.at("eval/mean@4") == Catch::Approx(0.55));
  CHECK_FALSE(shaped.contains("eval/accuracy"));
  CHECK_FALSE(shaped.contains("eval/pass@1"));

  const Metrics binary = evaluate({{0.0}, {1.0}});
  CHECK(binary.at("eval/accuracy") == 0.5);
  CHECK(binary.at("eval/pass@2") == Catch::Approx(5.0 / 6));
  CHECK(evaluate({{0.1, Verdict::wrong}}).at("eval/pass@4") == 0.0);
  CHECK(evaluate({{1.0, Verdict::correct}, {1.0}}).at("eval/accuracy") == 1.0);
  CHECK(evaluate({{1.0, Verdict::correct}, {0.3}}).at("eval/accuracy") == 1.0);

  const Score abstention{.verdict = Verdict::abstained, .abstains = true};
  const Metrics partly = evaluate({{1.0}, abstention});
  CHECK(partly.at("eval/reward") == 1.0);
  CHECK(partly.at("eval/abstained") == 2.0);
  CHECK(partly.at("eval/pass@2") == 1.0);
  CHECK_FALSE(partly.contains("eval/pass@4"));
  CHECK_FALSE(evaluate({abstention}).contains("eval/reward"));
}

TEST_CASE("without evaluation there is no row for step 0") {
  Run run;
  REQUIRE(ending_of(run.train()) == "done");
  CHECK(numbers_of(run.rows) == std::vector<std::int64_t>{1, 2, 3, 4, 5, 6});
}

TEST_CASE("a large evaluation keeps a bounded number of groups in flight") {
  Run run;
  run.add_evaluation(0, 200);
  run.settings.eval.samples = 8;
  const TrainResult outcome = run_evaluation(run.settings.eval, 0, run.engines(), run.data.eval, weights(0));
  CHECK(outcome.initial_evaluation.at("eval/responses") == 1600.0);
  CHECK(run.generator->most_groups <= Evaluation::max_responses_in_flight / 8);
}

/// Makes the evaluation prompt of row 10, which training lacks, take `length` tokens.
void slow_down_evaluation(Run& run, std::int64_t every, int length) {
  run.add_evaluation(every, 11);
  run.generator->length = [length](Token row, std::uint64_t) { return row == 10 ? length : 1; };
  run.settings.eval.max_new_tokens = length;
}

TEST_CASE("slow evaluations do not let pinned versions pile up") {
  Run run;
  run.settings.steps = 12;
  run.settings.rollout.max_staleness = 0;
  slow_down_evaluation(run, 1, 2000);
  REQUIRE(ending_of(run.train()) == "done");
  CHECK(run.evaluations.size() == 13);
  CHECK(run.policy->most_live_snapshots <= 3);  // One pinned, the newest, and the one being made.
}

TEST_CASE("training goes on during an evaluation, and a stop reports the rows that waited for it") {
  Run run;
  slow_down_evaluation(run, 3, 1 << 30);
  run.hook = [&](const std::string& call) {
    if (call == "generator/step" && run.completed == 3) run.stop.request_stop();
  };
  const TrainResult outcome = run.train();
  CHECK(ending_of(outcome) == "stopped");
  CHECK(outcome.step == 3);
  CHECK(run.evaluations.empty());
  CHECK(numbers_of(run.rows) == std::vector<std::int64_t>{1, 2, 3});
}

}  // namespace
}  // namespace troupe::scripted
