#include "engines/training/batch_split.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <random>

namespace troupe {
namespace {

/// A prompt, and one response to it.
using Sample = std::pair<std::vector<Token>, std::vector<Token>>;

std::vector<Sample> samples_of(const std::vector<TrainingBatch>& batches) {
  std::vector<Sample> samples;
  for (const TrainingBatch& batch : batches) {
    for (const TrainingGroup& group : batch.groups) {
      for (const TrainingResponse& response : group.responses) samples.emplace_back(group.prompt, response.tokens);
    }
  }
  return samples;
}

std::size_t tokens_of(const TrainingBatch& batch) {
  std::size_t tokens = 0;
  for (const TrainingGroup& group : batch.groups) {
    tokens += group.prompt.size();
    for (const TrainingResponse& response : group.responses) tokens += response.tokens.size();
  }
  return tokens;
}

/// Tries every way to cut the samples from `first` on.
std::size_t best_largest_part(const std::vector<Sample>& samples, std::size_t first, std::size_t parts) {
  if (first == samples.size()) return 0;
  std::size_t best = SIZE_MAX;
  std::size_t load = 0;
  for (std::size_t last = first; parts > 0 && last < samples.size(); ++last) {
    if (last == first || samples[last].first != samples[last - 1].first) load += samples[last].first.size();
    load += samples[last].second.size();
    best = std::min(best, std::max(load, best_largest_part(samples, last + 1, parts - 1)));
  }
  return best;
}

TEST_CASE("A split keeps every sample in order, and no other cut has a smaller largest part") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    TrainingBatch batch{.groups = std::vector<TrainingGroup>(random() % 4), .temperature = 0.7};
    Token label = 0;
    for (TrainingGroup& group : batch.groups) {
      group.prompt.assign(1 + random() % 30, ++label);
      group.responses.resize(1 + random() % 4);
      for (TrainingResponse& response : group.responses) response.tokens.assign(1 + random() % 50, ++label);
    }
    const std::size_t count = 1 + random() % 5;
    const std::vector<TrainingBatch> parts = split_batch(batch, count);
    REQUIRE(parts.size() == count);
    REQUIRE(samples_of(parts) == samples_of({batch}));
    REQUIRE(std::ranges::count(parts, 0.7, &TrainingBatch::temperature) == std::ssize(parts));
    REQUIRE(tokens_of(std::ranges::max(parts, {}, tokens_of)) == best_largest_part(samples_of({batch}), 0, count));
  }
}

TEST_CASE("Responses that the loss ignores are no work") {
  TrainingBatch batch{.groups = {{.prompt = {1}}}};
  for (const float advantage : {0.0F, 0.0F, 0.0F, 0.0F, 1.0F, -1.0F}) {
    batch.groups[0].responses.push_back(
        {.tokens = {2, 3}, .weights = {1, 1}, .columns = {{column::advantages, {advantage, advantage}}}});
  }
  const LossSettings loss;
  CHECK(split_batch(batch, 2)[0].groups[0].responses.size() == 3);
  CHECK(split_batch(batch, 2, &loss)[0].groups[0].responses.size() == 5);
}

}  // namespace
}  // namespace troupe
