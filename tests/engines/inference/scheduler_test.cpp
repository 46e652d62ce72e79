#include "engines/inference/scheduler.h"

#include <catch2/catch_test_macros.hpp>

#include <map>
#include <numeric>
#include <random>

namespace troupe {
namespace {

SampleRequest request_with_lengths(std::uint64_t id, Index prompt_tokens, const std::vector<int>& lengths) {
  SampleRequest request{.id = id, .prompt = std::vector<Token>(prompt_tokens)};
  std::iota(request.prompt.begin(), request.prompt.end(), static_cast<Token>(id * 1000));
  for (const int length : lengths) request.draws.push_back({.max_new_tokens = length});
  return request;
}

/// Simulates the engine with a cache of token ids, and checks that each prediction sees exactly its own history.
class Simulation {
 public:
  explicit Simulation(SchedulerLimits limits) : scheduler(limits) {}

  const BatchPlan& step() {
    const BatchPlan& plan = scheduler.plan(latest_);
    REQUIRE(plan.tokens.rows() > 0);
    std::map<Index, std::vector<Token>> history_at_row;
    for (const CachedSegment& segment : plan.segments) {
      for (Index row = 0; row < segment.rows; ++row) {
        const Index token = segment.own.tokens - segment.rows + row;
        REQUIRE(plan.tokens.positions[segment.first_row + row] == segment.prefix.tokens + token);
        slot(segment.own, token) = static_cast<Token>(plan.tokens.ids[segment.first_row + row]);
      }
    }
    for (const CachedSegment& segment : plan.segments) {
      std::vector<Token>& history = history_at_row[segment.first_row + segment.rows - 1];
      for (const PageRun& run : {segment.prefix, segment.own}) {
        for (Index token = 0; token < run.tokens; ++token) history.push_back(slot(run, token));
      }
    }
    scheduler.commit();
    for (const BatchPlan::NextToken& next : plan.next_tokens) {
      ActiveResponse& active = next.group->responses[next.response];
      std::vector<Token>& tokens = active.response.tokens;
      std::vector<Token> expected = next.group->request.prompt;
      expected.insert(expected.end(), tokens.begin(), tokens.end());
      REQUIRE(history_at_row.at(plan.tokens.output_rows[next.output]) == expected);
      tokens.push_back(--last_token_);
      if (std::ssize(tokens) == next.group->request.draws[next.response].max_new_tokens) scheduler.finish(active);
    }
    for (const SampledGroup& group : scheduler.take_finished()) finished.push_back(group.id);
    return plan;
  }

  Scheduler scheduler;
  std::vector<std::uint64_t> finished;

 private:
  Token& slot(const PageRun& run, Index token) {
    return cache_[run.pages[token / page_tokens] * page_tokens + token % page_tokens];
  }

  WeightSnapshot latest_;
  std::map<Index, Token> cache_;
  Token last_token_ = 0;
};

TEST_CASE("A group's prompt is computed once, and new groups join a running batch") {
  Simulation run({.pages = 100, .max_batch = 64, .prefill_tokens = 512});
  run.scheduler.add(request_with_lengths(1, 40, {5, 5, 5, 5}), {});
  CHECK(run.step().tokens.rows() == 40);
  CHECK(run.step().tokens.rows() == 4);
  run.scheduler.add(request_with_lengths(2, 10, {5, 5}), {});
  CHECK(run.step().tokens.rows() == 14);
  CHECK(run.step().tokens.rows() == 6);
}

TEST_CASE("An episode's next turn computes only what is new, unless its cache no longer fits") {
  Simulation run({.pages = 8, .max_batch = 64, .prefill_tokens = 512});
  SampleRequest request = request_with_lengths(1, 40, {2});
  request.draws[0].episode = 7;
  run.scheduler.add(request, {});
  while (run.finished.empty()) run.step();

  request.draws[0].begun.tokens = {-1, -2, 8, 8, 8};
  request.draws[0].max_new_tokens = 9;
  Index rows = 40 + 5;
  SECTION("it fits") {
    run.scheduler.invalidate(/*started_too=*/false);
    rows = 4;
  }
  SECTION("the weights changed") {
    run.scheduler.invalidate(/*started_too=*/true);
  }
  SECTION("the episode started again") {
    request.draws[0].begun.tokens[0] = 8;
    rows -= 2 * page_tokens;  // The prefix cache has these.
  }
  SECTION("another group needed the pages") {
    run.scheduler.add(request_with_lengths(2, 8 * page_tokens, {1}), {});
    run.step();
  }
  run.scheduler.add(request, {});
  CHECK(run.step().tokens.rows() == rows);
}

/// The rows that it takes to answer prompts which agree in their first 100 tokens.
Index rows_for(Simulation& run, const std::vector<std::uint64_t>& ids, std::uint64_t episode,
               const std::optional<WeightSnapshot>& pinned = {}) {
  for (const std::uint64_t id : ids) {
    SampleRequest request = request_with_lengths(id, 120, {1});
    std::iota(request.prompt.begin(), request.prompt.begin() + 100, 0);
    request.draws[0].episode = episode;
    run.scheduler.add(request, pinned);
  }
  Index rows = 0;
  while (!run.scheduler.empty()) rows += run.step().tokens.rows();
  return rows;
}

TEST_CASE("Prompts that begin alike share their full pages, under one version of the weights") {
  constexpr Index rest = 120 - 6 * page_tokens;
  Simulation run({.pages = 100, .max_batch = 64, .prefill_tokens = 50});
  CHECK(rows_for(run, {1, 2, 3}, 0) == 120 + 2 * rest);
  CHECK(run.scheduler.pool().available() == 100);

  // An episode's pages outlast it.
  CHECK(rows_for(run, {4}, 7) == 120);
  CHECK(rows_for(run, {5}, 8) == rest);
  CHECK(rows_for(run, {6}, 9, WeightSnapshot{.version = 7}) == 120);
  run.scheduler.invalidate(/*started_too=*/false);
  CHECK(rows_for(run, {7}, 7) == 120);
  run.scheduler.evict_unused();
  CHECK(run.scheduler.pool().available() == 100);

  Simulation hybrid({.pages = 100, .max_batch = 64, .prefill_tokens = 50, .states = 8});
  CHECK(rows_for(hybrid, {1, 2}, 0) == 240);
}

TEST_CASE("A prompt that two versions have computed is not shared") {
  Simulation run({.pages = 100, .max_batch = 64, .prefill_tokens = 50});
  SampleRequest request = request_with_lengths(0, 120, {2});
  request.draws[0].episode = 7;
  request.draws[0].begun.tokens = {8};
  run.scheduler.add(request, {});
  run.step();
  run.scheduler.invalidate(/*started_too=*/false);
  while (!run.scheduler.empty()) run.step();
  CHECK(rows_for(run, {1}, 8) == 120);
}

TEST_CASE("Lower priorities go first, and take pages from the others") {
  Simulation run({.pages = 3, .max_batch = 64, .prefill_tokens = 512});
  SampleRequest later = request_with_lengths(1, 16, {30});
  later.priority = 2;
  run.scheduler.add(later, {});
  for (int step = 0; step < 25; ++step) run.step();
  run.scheduler.add(request_with_lengths(2, 16, {30}), {});
  while (!run.scheduler.empty()) run.step();
  CHECK(run.finished == std::vector<std::uint64_t>{2, 1});
}

TEST_CASE("Under any limits, updates and cancellations, every group finishes and every page comes back") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const SchedulerLimits limits{.pages = 5 + up_to(20), .max_batch = up_to(12), .prefill_tokens = up_to(60)};
    Simulation run(limits);
    std::uint64_t added = 0;
    std::size_t cancelled = 0;
    for (int step = 0; added < 8 || !run.scheduler.empty(); ++step) {
      REQUIRE(step < 20000);
      if (added < 8 && (run.scheduler.empty() || up_to(5) == 1)) {
        std::vector<int> lengths(up_to(4));
        for (int& length : lengths) length = up_to(48);
        SampleRequest request = request_with_lengths(++added, up_to(48), lengths);
        request.priority = up_to(3);
        if (seed % 2 == 0) std::fill_n(request.prompt.begin(), up_to(static_cast<int>(request.prompt.size())), 0);
        if (seed % 4 == 0) request.draws[0].episode = up_to(2);
        run.scheduler.add(request, up_to(4) == 1 ? std::optional(WeightSnapshot{.version = 7}) : std::nullopt);
      }
      const BatchPlan& plan = run.step();
      REQUIRE(plan.tokens.rows() <= limits.prefill_tokens + std::ssize(plan.segments));
      REQUIRE(std::ssize(plan.tokens.output_rows) <= limits.max_batch);
      if (up_to(100) == 1) run.scheduler.invalidate(up_to(2) == 1);
      if (up_to(200) == 1 && run.scheduler.contains(added)) {
        run.scheduler.remove(added);
        ++cancelled;
      }
    }
    CHECK(run.finished.size() + cancelled == 8);
    if (seed % 4 == 0) run.scheduler.evict_unused();
    CHECK(run.scheduler.pool().available() == limits.pages);
  }
}

// At this size, walking the queue for each group or pass would outlast the test's time limit.
TEST_CASE("a very long queue is served in order of priority and arrival") {
  constexpr std::uint64_t groups = 300'000;
  Scheduler scheduler({.pages = 64, .max_batch = 4, .prefill_tokens = 64});
  for (std::uint64_t id = 0; id < groups; ++id) {
    scheduler.add({.id = id, .priority = id % 2 == 0 ? 1 : 0, .prompt = {1}, .draws = {{.max_new_tokens = 1}}}, {});
  }
  const WeightSnapshot latest;
  std::uint64_t served = 0;
  std::uint64_t out_of_order = 0;
  while (!scheduler.empty()) {
    for (const BatchPlan::NextToken& next : scheduler.plan(latest).next_tokens)
      scheduler.finish(next.group->responses[0]);
    scheduler.commit();
    for (const SampledGroup& group : scheduler.take_finished()) {
      const std::uint64_t expected = served < groups / 2 ? 2 * served + 1 : 2 * served - groups;
      out_of_order += group.id == expected ? 0 : 1;
      ++served;
    }
  }
  CHECK(served == groups);
  CHECK(out_of_order == 0);
}

}  // namespace
}  // namespace troupe
