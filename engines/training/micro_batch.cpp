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

Segment add_prompt(MicroBatch& micro, const TrainingGroup& group) {
  micro.segments.push_back({.first_row = micro.rows(), .rows = std::ssize(group.prompt)});
  micro.tokens.append(group.prompt, 0, group.routing);
  return micro.segments.back();
}

/// `micro` must be empty.
Segment share_prompt(MicroBatch& micro, const TrainingGroup& group) {
  const std::span<const Token> prompt = group.prompt;
  micro.shared_routing = &group.routing;
  micro.shared_prefix = prompt.first(prompt.size() - 1);
  const Index shared = micro.rows();
  micro.segments.push_back({.first_row = shared, .rows = 1, .prefix_rows = shared});
  micro.tokens.append(prompt.last(1), shared, group.routing.slice(shared, 1));
  return {.rows = std::ssize(prompt)};
}

void add_response(MicroBatch& micro, const Segment& prompt, const TrainingResponse& response) {
  const Segment own{.first_row = micro.rows(),
                    .rows = input_rows(response),
                    .prefix_first_row = prompt.first_row,
                    .prefix_rows = prompt.rows};
  micro.responses.push_back(&response);
  micro.tokens.output_rows.push_back(prompt.first_row + prompt.rows - 1 - std::ssize(micro.shared_prefix));
  for (Index row = 0; row < own.rows; ++row) micro.tokens.output_rows.push_back(micro.tokens.rows() + row);
  micro.tokens.append(std::span(response.tokens).first(own.rows), prompt.rows, response.routing);
  if (own.rows > 0) micro.segments.push_back(own);
}

}  // namespace

void check_batch(const TrainingBatch& batch, const Architecture& model) {
  require(std::isfinite(batch.temperature) && batch.temperature > 0, "the temperature must be above 0");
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
    }
  }
}

std::vector<MicroBatch> pack_micro_batches(const TrainingBatch& batch, Index token_budget,
                                           const std::function<bool(const TrainingResponse&)>& wanted,
                                           bool shares_prefixes) {
  std::vector<MicroBatch> packed;
  const auto fits = [&](Index rows) { return !packed.empty() && packed.back().rows() + rows <= token_budget; };
  for (const TrainingGroup& group : batch.groups) {
    std::vector<const TrainingResponse*> responses;
    Index group_rows = std::ssize(group.prompt);
    for (const TrainingResponse& response : group.responses) {
      if (!wanted(response)) continue;
      responses.push_back(&response);
      group_rows += input_rows(response);
    }
    if (responses.empty()) continue;
    if (!fits(group_rows)) packed.emplace_back();
    const auto place_prompt =
        shares_prefixes && group_rows > token_budget && responses.size() > 1 ? share_prompt : add_prompt;
    Segment prompt = place_prompt(packed.back(), group);
    for (const TrainingResponse* response : responses) {
      if (response != responses.front() && !fits(input_rows(*response))) {
        prompt = place_prompt(packed.emplace_back(), group);
      }
      add_response(packed.back(), prompt, *response);
    }
  }
  return packed;
}

}  // namespace troupe
