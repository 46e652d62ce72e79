#include "engines/training/micro_batch.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "engines/support/error.h"
#include "messages/training.h"

namespace troupe {
namespace {

void require(bool condition, const char* problem) {
  if (!condition) throw InputError(std::string("a training batch is malformed: ") + problem);
}

void check_kept(const TrainingResponse& response, const Architecture& model) {
  const KeptTokens& kept = response.kept;
  if (kept.empty()) return;
  require(kept.ends.size() == response.tokens.size() && std::ranges::is_sorted(kept.ends) && kept.ends.front() > 0 &&
              kept.ends.back() == std::ssize(kept.ids),
          "the kept ids do not line up with the tokens");
  model.check_tokens(kept.ids);
  for (std::size_t position = 0; position < response.tokens.size(); ++position) {
    require(std::ranges::count(kept.at(position), response.tokens[position]) == 1,
            "a token is not among the ids that were kept for it");
  }
}

void check_targets(const TrainingResponse& response, const Architecture& model) {
  const auto given = response.columns.find(column::targets);
  if (given == response.columns.end()) return;
  const auto is_token = [&](float id) { return id >= 0 && id < static_cast<float>(model.vocabulary); };
  require(given->second.size() == response.tokens.size() && std::ranges::all_of(given->second, is_token),
          "each token needs a target within the vocabulary");
}

void check_candidates(const TrainingResponse& response, std::int32_t width, const Architecture& model) {
  const Candidates& candidates = response.candidates;
  require(candidates.width == width && std::ssize(candidates.ids) == width * std::ssize(response.tokens),
          "every token needs the same number of candidates");
  model.check_tokens(candidates.ids);
}

void check_routing(const Routing& routing, std::size_t tokens, const Architecture& model) {
  if (routing.empty()) return;
  require(routing.width > 0 && routing.width == model.routing.width() &&
              std::ssize(routing.experts) % routing.width == 0 && std::cmp_less_equal(routing.tokens(), tokens),
          "the routing does not line up with the tokens and the model's layers");
  const auto is_known = [&](std::uint16_t expert) {
    return std::cmp_less(expert, model.routing.experts) || expert == Routing::none;
  };
  require(std::ranges::all_of(routing.experts, is_known), "the routing has an expert that the model lacks");
}

Index input_rows(const TrainingResponse& response) {
  return std::ssize(response.tokens) - 1;
}

}  // namespace

void check_batch(const TrainingBatch& batch, const Architecture& model) {
  require(std::isfinite(batch.temperature) && batch.temperature > 0, "the temperature must be above 0");
  require(batch.likeliest >= 0 && batch.likeliest <= model.vocabulary, "it asks for more ids than the vocabulary has");
  const TrainingResponse* first = nullptr;
  for (const TrainingGroup& group : batch.groups) {
    require(!group.prompt.empty(), "a prompt is empty");
    model.check_tokens(group.prompt);
    check_routing(group.routing, group.prompt.size(), model);
    for (const TrainingResponse& response : group.responses) {
      require(!response.tokens.empty(), "a response is empty");
      require(std::ssize(group.prompt) + input_rows(response) <= model.context, "a sample outruns the model's context");
      model.check_tokens(response.tokens);
      check_kept(response, model);
      check_targets(response, model);
      if (first == nullptr) first = &response;
      check_candidates(response, first->candidates.width, model);
      check_routing(response.routing, response.tokens.size(), model);
    }
  }
}

void check_loss_inputs(const TrainingBatch& batch) {
  const TrainingResponse* first = nullptr;
  for (const TrainingGroup& group : batch.groups) {
    for (const TrainingResponse& response : group.responses) {
      if (first == nullptr) first = &response;
      require(response.weights.size() == response.tokens.size(), "a response needs one loss weight for each token");
      require(std::ranges::equal(response.columns | std::views::keys, first->columns | std::views::keys),
              "the responses do not all have the same columns");
      for (const auto& [name, values] : response.columns) {
        require(values.size() == response.tokens.size(), "a column needs one entry for each token");
      }
      const Candidates& candidates = response.candidates;
      require(std::ranges::equal(candidates.columns | std::views::keys, first->candidates.columns | std::views::keys),
              "the responses' candidates do not all have the same columns");
      for (const auto& [name, values] : candidates.columns) {
        require(values.size() == candidates.ids.size(), "a column needs one entry for each candidate");
      }
    }
  }
}

}  // namespace troupe
