#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <random>

#include "engines/ops/common/delta_operands.h"
#include "engines/ops/common/key_rows.h"
#include "engines/training/prefix_tree.h"

namespace troupe {
namespace {

std::vector<Index> rows_when_packed(const std::vector<std::vector<int>>& response_lengths, Index budget) {
  TrainingBatch batch;
  for (const std::vector<int>& lengths : response_lengths) {
    TrainingGroup& group = batch.groups.emplace_back(TrainingGroup{.prompt = std::vector<Token>(10)});
    for (const int length : lengths) group.responses.push_back({.tokens = std::vector<Token>(length)});
  }
  std::vector<Index> rows;
  for (const MicroBatch& micro : pack_micro_batches(batch, budget, [](const auto&) { return true; })) {
    rows.push_back(micro.rows());
  }
  return rows;
}

TEST_CASE("A prompt is packed once, and a response's last token not at all") {
  const TrainingBatch batch{
      .groups = {{.prompt = {1, 2}, .responses = {{.tokens = {3, 4, 5}}, {.tokens = {6}}, {.tokens = {7, 8}}}}}};
  const MicroBatch micro = pack_micro_batches(batch, 100, [](const auto&) { return true; }).at(0);
  CHECK(micro.tokens.ids == std::vector<Index>{1, 2, 3, 4, 7});
  CHECK(micro.tokens.positions == std::vector<Index>{0, 1, 2, 3, 2});
  CHECK(micro.tokens.output_rows == std::vector<Index>{1, 2, 3, 1, 1, 4});
}

TEST_CASE("The micro-batches of a split group share all of its prompt but the last token") {
  const TrainingBatch batch{.groups = {{.prompt = {1, 2, 3}, .responses = {{.tokens = {4, 5, 6}}, {.tokens = {7, 8}}}},
                                       {.prompt = {9}, .responses = {{.tokens = {1}}}}}};
  const std::vector<MicroBatch> micros = pack_micro_batches(batch, 5, [](const auto&) { return true; });
  REQUIRE(micros.size() == 2);
  for (const MicroBatch& micro : micros) CHECK(micro.shared_prefix.size() == 2);
  CHECK(micros[0].tokens.ids == std::vector<Index>{3, 4, 5});
  CHECK(micros[1].tokens.ids == std::vector<Index>{3, 7, 9});
  CHECK(micros[1].tokens.positions == std::vector<Index>{2, 3, 0});
  CHECK(micros[1].tokens.output_rows == std::vector<Index>{0, 1, 2});
}

TEST_CASE("Groups stay whole where they can, and an overlong sample runs alone") {
  CHECK(rows_when_packed({{6, 6}, {6, 6}, {6}}, 40) == std::vector<Index>{40, 15});
  CHECK(rows_when_packed({{6, 6}, {6, 6}}, 39) == std::vector<Index>{20, 20});
  CHECK(rows_when_packed({{6, 101, 6, 6}}, 20) == std::vector<Index>{15, 110, 20});
}

std::vector<Token> run_of(Token first, int count, std::vector<Token> before = {}) {
  for (Token token = first; token < first + count; ++token) before.push_back(token);
  return before;
}

/// Checks that each output row sees exactly the tokens before its own, and returns how many rows are computed.
Index computed_rows(const TrainingBatch& batch, Index budget, bool shares_prefixes = true) {
  std::vector<std::vector<Token>> expected;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      expected.push_back(group.prompt);
      for (const Token token : std::span(response.tokens).first(response.tokens.size() - 1)) {
        expected.push_back(run_of(token, 1, expected.back()));
      }
    }
  }
  std::vector<std::vector<Token>> seen;
  Index rows = 0;
  std::span<const Token> last_prefix;
  for (const MicroBatch& micro : pack_micro_batches(batch, budget, [](const auto&) { return true; }, shares_prefixes)) {
    CHECK((micro.rows() <= budget || micro.responses.size() == 1));
    const bool same_prefix = std::exchange(last_prefix, micro.shared_prefix).data() == micro.shared_prefix.data();
    rows += same_prefix ? micro.tokens.rows() : micro.rows();
    std::vector<Token> ids(micro.shared_prefix.begin(), micro.shared_prefix.end());
    ids.insert(ids.end(), micro.tokens.ids.begin(), micro.tokens.ids.end());
    const KeyRows keys(micro.segments);
    CHECK(RunTree(micro.segments).runs.size() == micro.segments.size());
    for (const Index output : micro.tokens.output_rows) {
      const Index row = output + std::ssize(micro.shared_prefix);
      const auto after = std::ranges::upper_bound(micro.segments, row, {}, &Segment::first_row);
      std::vector<Token>& history = seen.emplace_back();
      for (const Index key : keys.of(after - micro.segments.begin() - 1)) {
        if (key <= row) history.push_back(ids.at(key));
      }
      REQUIRE(micro.tokens.positions.at(output) == std::ssize(history) - 1);
    }
  }
  CHECK(seen == expected);
  return rows;
}

TEST_CASE("Turns whose thinking is dropped share their history, and all share the system prompt") {
  TrainingBatch batch;
  for (Token episode = 1; episode <= 8; ++episode) {
    for (int turn = 1; turn <= 4; ++turn) {
      batch.groups.push_back(
          {.prompt = run_of(1000 * episode, 40 * turn, run_of(0, 500)), .responses = {{.tokens = run_of(-100, 21)}}});
    }
  }
  constexpr Index episode_rows = Index{4} * (40 + 20);
  CHECK(computed_rows(batch, 10'000) == 500 + 8 * episode_rows);
  // Each of four micro-batches has the system prompt's last token, or without a shared prefix all of it.
  CHECK(computed_rows(batch, 1000) == 499 + 4 + 8 * episode_rows);
  CHECK(computed_rows(batch, 1000, /*shares_prefixes=*/false) == Index{4} * 500 + 8 * episode_rows);
}

TEST_CASE("Tokens that replay other experts are not shared") {
  const TrainingGroup group{.prompt = run_of(0, 100),
                            .responses = {{.tokens = {1}}},
                            .routing = {.width = 1, .experts = std::vector<std::uint16_t>(100)}};
  TrainingBatch batch{.groups = {group, group}};
  CHECK(computed_rows(batch, 1000) == 100);
  batch.groups[1].routing.experts[60] = 1;
  CHECK(computed_rows(batch, 1000) == 140);
}

TEST_CASE("Any tree is packed whole, under any budget") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](std::size_t end) { return static_cast<int>(random() % end); };
    TrainingBatch batch;
    std::vector<Token> last;
    for (int group = 0; group < 10; ++group) {
      last.resize(last.size() - below(below(3) == 0 ? last.size() + 1 : last.size() / 4 + 1));
      last = run_of(below(2), 1 + below(70), last);
      const auto split = last.begin() + 1 + below(last.size());
      batch.groups.push_back({.prompt = {last.begin(), split}});
      for (int response = below(3); response >= 0; --response) {
        batch.groups.back().responses.push_back({.tokens = run_of(below(2), 1 + below(3), {split, last.end()})});
      }
    }
    CHECK(computed_rows(batch, 50 + below(400), seed % 4 != 0) > 0);
  }
}

}  // namespace
}  // namespace troupe
