#include "pipelines/sft/pair_batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engines/data/examples.h"

namespace troupe {
namespace {

double sum_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// A column for a number that belongs to the whole response. The last token is never masked.
std::vector<float> on_last_token(const TrainingResponse& response, double value) {
  std::vector<float> values(response.tokens.size());
  values.back() = static_cast<float>(value);
  return values;
}

/// A value head's output for a token comes from the hidden state before it, so the text gets one dummy token at its
/// end.
TrainingResponse for_classifier(std::vector<Token> tokens, Token padding, double margin) {
  while (!tokens.empty() && tokens.back() == padding) tokens.pop_back();
  tokens.push_back(0);
  TrainingResponse response{.tokens = std::move(tokens)};
  response.weights = on_last_token(response, 1.0);
  response.columns[column::margins] = on_last_token(response, margin);
  return response;
}

}  // namespace

Task<PairBatch> PairBatches::make(Roles& roles, const ExampleSource& pairs, const std::vector<std::int64_t>& indices) {
  PairBatch made;
  ForwardRequest unseen;
  std::vector<PairId> unseen_ids;
  for (const std::int64_t index : indices) {
    const Example pair = pairs.at(static_cast<std::size_t>(index));
    const auto middle = pair.tokens.begin() + std::ranges::count(pair.mask, 0);
    TrainingGroup& group = made.batch.groups.emplace_back(TrainingGroup{.prompt = {pair.tokens.begin(), middle}});
    for (const std::vector<Token>& side : {std::vector(middle, pair.tokens.end()), pair.rejected}) {
      made.response_tokens += std::ssize(side);
      group.responses.push_back(scoring_.by_classifier
                                    ? for_classifier(side, scoring_.padding, pair.margin)
                                    : TrainingResponse{.tokens = side, .weights = std::vector(side.size(), 1.0F)});
    }
    made.tokens += std::ssize(pair.tokens) + std::ssize(pair.rejected);
    if (scoring_.by_classifier || reference_sums_.contains({&pairs, index})) continue;
    unseen.batch.groups.push_back(group);
    unseen_ids.emplace_back(&pairs, index);
  }
  if (scoring_.by_classifier) co_return made;

  if (!unseen_ids.empty()) {
    const ForwardResult result = co_await roles.forward(Trainer::reference, std::move(unseen));
    for (std::size_t i = 0; i < unseen_ids.size(); ++i) {
      reference_sums_[unseen_ids[i]] = {sum_of(result.outputs.at(2 * i)), sum_of(result.outputs.at(2 * i + 1))};
    }
  }
  for (std::size_t i = 0; i < indices.size(); ++i) {
    for (const std::size_t side : {0, 1}) {
      TrainingResponse& response = made.batch.groups[i].responses[side];
      const double sum = reference_sums_.at({&pairs, indices[i]}).at(side);
      std::vector<float>& values = response.columns[column::reference_logprobs] = on_last_token(response, sum);
      // The first token takes what a float has rounded away, or else equal weights would seem to prefer one side.
      values.front() += static_cast<float>(sum - values.back());
    }
  }
  co_return made;
}

void add_pair_totals(const TrainingBatch& batch, const ForwardResult& result, double beta, Totals& totals) {
  auto outputs = result.outputs.begin();
  const auto column_sum = [](const TrainingResponse& response, const char* name) {
    return response.columns.contains(name) ? sum_of(response.columns.at(name)) : 0.0;
  };
  const auto score = [&](const TrainingResponse& response) {
    const double sum = std::inner_product(response.weights.begin(), response.weights.end(), (outputs++)->begin(), 0.0);
    return beta * (sum - column_sum(response, column::reference_logprobs));
  };
  for (const TrainingGroup& group : batch.groups) {
    const double chosen = score(group.responses.at(0));
    const double rejected = score(group.responses.at(1));
    const double lead = chosen - rejected - column_sum(group.responses[0], column::margins);
    totals[total::loss] += std::max(-lead, 0.0) + std::log1p(std::exp(-std::abs(lead)));
    totals[total::ranked_right] += chosen > rejected ? 1.0 : 0.0;
    totals[total::chosen] += chosen;
    totals[total::rejected] += rejected;
  }
}

void report_pairs(const std::string& prefix, const Totals& totals, double count, Metrics& metrics) {
  metrics[prefix + "accuracy"] = totals.at(total::ranked_right) / count;
  metrics[prefix + "chosen"] = totals.at(total::chosen) / count;
  metrics[prefix + "rejected"] = totals.at(total::rejected) / count;
  metrics[prefix + "margin"] = (totals.at(total::chosen) - totals.at(total::rejected)) / count;
}

}  // namespace troupe
