#include "engines/training/batch_split.h"

#include <algorithm>
#include <utility>

#include "engines/algorithms/loss.h"
#include "engines/algorithms/loss_registry.h"

namespace troupe {
namespace {

struct Cost {
  std::size_t group = 0;
  std::size_t prompt = 0;
  std::size_t tokens = 0;  ///< 0 if the response is skipped.
};

/// The index of the part that each response goes to, when each part is filled up to `limit`.
std::vector<std::size_t> fill(const std::vector<Cost>& costs, std::size_t limit) {
  std::vector<std::size_t> parts;
  std::size_t part = 0;
  std::size_t load = 0;
  const Cost* previous = nullptr;
  for (const Cost& cost : costs) {
    if (cost.tokens > 0) {
      load += cost.tokens + (previous != nullptr && previous->group == cost.group ? 0 : cost.prompt);
      if (load > limit) {
        ++part;
        load = cost.prompt + cost.tokens;
      }
      previous = &cost;
    }
    parts.push_back(part);
  }
  return parts;
}

}  // namespace

std::vector<TrainingBatch> split_batch(TrainingBatch batch, std::size_t parts, const LossSettings* loss) {
  const std::shared_ptr<const Loss> judge = loss != nullptr && parts > 1 ? losses().make(loss->name, *loss) : nullptr;
  std::vector<Cost> costs;
  std::size_t low = 0;
  std::size_t high = 0;
  for (std::size_t group = 0; group < batch.groups.size(); ++group) {
    const std::size_t prompt = batch.groups[group].prompt.size();
    const std::size_t first = costs.size();
    for (const TrainingResponse& response : batch.groups[group].responses) {
      const std::size_t tokens = judge && judge->ignores(response) ? 0 : response.tokens.size();
      costs.push_back({.group = group, .prompt = prompt, .tokens = tokens});
      // The first response of a whole group bears the cost of all, and the others then follow it.
      Cost& bearer = batch.whole_groups ? costs[first] : costs.back();
      bearer.tokens += std::exchange(costs.back().tokens, 0);
      low = std::max(low, prompt + bearer.tokens);
      high += prompt + tokens;
    }
  }
  std::vector<TrainingBatch> split(
      parts, TrainingBatch{
                 .temperature = batch.temperature, .whole_groups = batch.whole_groups, .likeliest = batch.likeliest});
  if (costs.empty()) return split;

  while (low < high) {
    const std::size_t limit = low + ((high - low) / 2);
    if (fill(costs, limit).back() < parts) {
      high = limit;
    } else {
      low = limit + 1;
    }
  }
  const std::vector<std::size_t> places = fill(costs, high);
  std::size_t index = 0;
  for (TrainingGroup& group : batch.groups) {
    const std::size_t first = index;
    for (TrainingResponse& response : group.responses) {
      std::vector<TrainingGroup>& groups = split[places[index]].groups;
      if (index == first || places[index] != places[index - 1]) {
        groups.push_back({.prompt = group.prompt, .routing = group.routing});
      }
      groups.back().responses.push_back(std::move(response));
      ++index;
    }
  }
  return split;
}

}  // namespace troupe
