#include "engines/training/micro_batch.h"

#include <catch2/catch_test_macros.hpp>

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

}  // namespace
}  // namespace troupe
