#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "apps/tinker/fields.h"
#include "apps/tinker/futures.h"
#include "engines/support/error.h"
#include "messages/training.h"
#include "pipelines/serve/pass_plan.h"
#include "pipelines/serve/sequencer.h"

namespace troupe::testing {
namespace {

using tinker::Futures;
using tinker::Lane;
using tinker::Receipt;

TEST_CASE("operations run in the order of their numbers, however they come") {
  std::vector<int> numbers(50);
  std::iota(numbers.begin(), numbers.end(), 1);
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::vector<int> arrivals = numbers;
    std::ranges::shuffle(arrivals, std::mt19937(seed));
    Sequencer<int> sequencer;
    std::vector<int> taken;
    for (const int number : arrivals) {
      REQUIRE_FALSE(sequencer.has_seen(number));
      sequencer.add(number, number);
      while (const auto next = sequencer.take()) taken.push_back(*next);
      REQUIRE(sequencer.has_seen(number));
      REQUIRE(sequencer.missing() == std::ssize(taken) + 1);
    }
    CHECK(taken == numbers);
  }
}

TEST_CASE("an operation that comes after its gap was given up does not run") {
  Sequencer<int> sequencer;
  sequencer.add(3, 30);
  CHECK(sequencer.is_stuck());
  CHECK(sequencer.abandon() == std::vector{30});
  CHECK(sequencer.has_seen(1));
  sequencer.add(4, 40);
  CHECK(sequencer.take() == 40);
}

TEST_CASE("a poll ends before the client gives up, and a result stays for a repeated one") {
  Futures futures(600);
  std::vector<bool> answers;
  const auto poll = [&] {
    return futures.wait("a", [&](const Result* result) { answers.push_back(result != nullptr); });
  };
  CHECK_FALSE(poll());
  const Receipt step{.fingerprint = 1, .bytes = 30};
  const OnResult settle = futures.open("a", step);
  CHECK(futures.is_open("a", step));
  CHECK_THROWS_AS(futures.is_open("a", {.fingerprint = 2}), InputError);

  CHECK(poll());
  futures.advance_to(Futures::poll_seconds - 1);
  CHECK(answers.empty());
  futures.advance_to(10'000);
  CHECK(poll());
  CHECK(futures.backlog(Lane::training).requests == 1);
  CHECK(futures.backlog(Lane::training).bytes == 30);
  CHECK(futures.backlog(Lane::sampling).requests == 0);
  settle(TextResult{});
  settle(TextResult{});
  CHECK(futures.backlog(Lane::training).requests == 0);
  CHECK(futures.backlog(Lane::training).bytes == 0);
  futures.advance_to(10'000 + Futures::delivered_seconds - 1);
  CHECK(poll());
  CHECK(answers == std::vector{false, true, true});
  futures.advance_to(10'000 + (2 * Futures::delivered_seconds));
  CHECK_FALSE(poll());
}

TEST_CASE("a result that nobody asks for is forgotten") {
  Futures futures(600);
  futures.open("a", {})(TextResult{});
  futures.advance_to(599);
  CHECK(futures.is_open("a", {}));
  futures.advance_to(600);
  CHECK_FALSE(futures.is_open("a", {}));
}

TEST_CASE("results count until they are delivered, and the oldest delivered ones make room") {
  const Result result = Problem{.text = std::string(1000, 'x')};
  Futures futures(600, 2500);
  for (const char* id : {"a", "b", "c", "d"}) futures.open(id, {})(result);
  const std::int64_t each = held_bytes(result) + 1;
  CHECK(futures.backlog(Lane::training).unclaimed_bytes == 4 * each);
  for (const char* id : {"b", "a", "c", "c"}) CHECK(futures.wait(id, [](const Result*) {}));
  CHECK(futures.backlog(Lane::training).unclaimed_bytes == each);
  CHECK_FALSE(futures.is_open("b", {}));
  for (const char* id : {"a", "c", "d"}) CHECK(futures.is_open(id, {}));
  futures.advance_to(600);
  CHECK(futures.backlog(Lane::training).unclaimed_bytes == 0);
}

TEST_CASE("a body's long lists of numbers are read back as they were sent") {
  std::vector<Token> tokens(70'000);
  std::iota(tokens.begin(), tokens.end(), (1 << 24) - 69'990);
  const std::string list = fmt::format("[{}]", fmt::join(tokens, ","));
  const auto body =
      tinker::Field::parse(R"({"user_metadata": {"data": [1, 2]}, "data": [-1, 0.5, 3], "tokens": )" + list + "}");
  CHECK((body["tokens"].tokens() == tokens));
  CHECK(body["data"].floats() == std::vector{-1.0F, 0.5F, 3.0F});
  CHECK(body["user_metadata"].texts().at("data") == "[1,2]");
}

TEST_CASE("datums with one prompt share it, and each still gets all its outputs") {
  const Pass pass{.data = {{{1, 2, 3, 4}, {{"target_tokens", {2, 3, 4, 5}}, {"weights", {0, 0, 1, 1}}}},
                           {{7, 8}, {{"target_tokens", {8, 9}}, {"weights", {0, 0}}}},
                           {{1, 2, 3}, {{"target_tokens", {2, 3, 6}}, {"weights", {0, 0, 1}}}}},
                  .loss = "cross_entropy"};
  const PassPlan plan = plan_pass(pass, {.vocabulary = 10, .context = 10}, /*critic=*/false);
  REQUIRE(plan.weighted.groups.size() == 1);
  CHECK(plan.weighted.groups[0].prompt == std::vector<Token>{1, 2, 3});
  CHECK(plan.tokens == 3);

  // As from a model whose output is its target.
  const auto targets_of = [](const TrainingBatch& batch) {
    std::vector<float> all;
    for (const TrainingGroup& group : batch.groups) {
      for (const TrainingResponse& response : group.responses) {
        std::ranges::copy(response.columns.at(column::targets), std::back_inserter(all));
      }
    }
    return all;
  };
  const std::vector<DatumOutputs> data = plan.by_datum({targets_of(plan.unweighted)}, {targets_of(plan.weighted)});
  using Rows = std::vector<std::vector<float>>;
  REQUIRE(data.size() == 3);
  CHECK(Rows{data[0].values, data[1].values, data[2].values} == Rows{{2, 3, 4, 5}, {8, 9}, {2, 3, 6}});
  CHECK(Rows{data[0].losses, data[1].losses, data[2].losses} == Rows{{0, 0, -4, -5}, {0, 0}, {0, 0, -6}});
}

TEST_CASE("records go by their last use: beyond the budget, or when their own session has left them idle") {
  const SampleRecord record{.tokens = std::vector<Token>(10'000)};
  SampleRecords records(130'000);
  for (const char* id : {"a:1", "a:2", "b:1"}) records.add(id, record, 0);
  CHECK(records.use("a:1", 5));
  records.add("a:3", record, 6);
  CHECK_FALSE(records.use("a:2", 6));
  records.forget_unused_since("a", 6);
  CHECK_FALSE(records.use("a:1", 6));
  CHECK(records.use("a:3", 6));
  CHECK(records.use("b:1", 0));
}

}  // namespace
}  // namespace troupe::testing
