#include "pipelines/serve/sample_operation.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "engines/support/error.h"

namespace troupe {
namespace {

/// Gives the first token a row too, and blanks all but the last `scored` rows.
PromptScores padded(PromptScores scores, std::size_t width, std::optional<std::int64_t> scored) {
  scores.logprobs.insert(scores.logprobs.begin(), 0);
  scores.likeliest.insert(scores.likeliest.begin(), width, 0);
  scores.likeliest_logprobs.insert(scores.likeliest_logprobs.begin(), width, 0);
  const std::int64_t rows = std::ssize(scores.logprobs);
  const auto blank = static_cast<std::size_t>(std::max<std::int64_t>(1, rows - scored.value_or(rows)));
  std::fill_n(scores.logprobs.begin(), blank, std::numeric_limits<float>::quiet_NaN());
  std::fill_n(scores.likeliest.begin(), blank * width, 0);
  std::fill_n(scores.likeliest_logprobs.begin(), blank * width, no_logprob);
  return scores;
}

/// Cuts each position to `width` ids, or fills it up with vacant places.
Likeliest at_width(const Likeliest& given, std::size_t positions, std::int32_t width) {
  const Likeliest all = given.slice(0, positions);
  Likeliest result{.width = width,
                   .ids = std::vector<Token>(positions * width),
                   .logprobs = std::vector<float>(positions * width, Likeliest::vacant)};
  for (std::size_t at = 0; at < all.ids.size(); ++at) {
    if (std::cmp_greater_equal(at % all.width, width) || all.logprobs[at] == Likeliest::vacant) continue;
    const std::size_t place = (at / all.width * width) + (at % all.width);
    result.ids[place] = all.ids[at];
    result.logprobs[place] = all.logprobs[at];
  }
  return result;
}

}  // namespace

std::string sequence_id(const std::string& request, std::size_t index) {
  return fmt::format("{}:{}", request, index);
}

void check_operation(const SampleOperation& operation, ModelLimits limits) {
  const SampleRequest& request = operation.request;
  const SamplingSettings& sampling = request.sampling;
  if (request.prompt.empty()) throw InputError("prompt has no tokens");
  if (std::ssize(request.prompt) >= limits.context) {
    throw InputError(fmt::format("prompt has {} tokens, which leave no room in the model's context of {}",
                                 request.prompt.size(), limits.context));
  }
  check_vocabulary("prompt", request.prompt, limits);
  check_vocabulary("stop", sampling.stop_tokens, limits);
  if (sampling.temperature < 0) throw InputError("temperature must be at least 0");
  if (sampling.top_p <= 0 || sampling.top_p > 1) throw InputError("top_p must be above 0 and at most 1");
  if (std::ranges::any_of(sampling.stop, &std::string::empty)) throw InputError("a stop string must not be empty");
  if (operation.likeliest > limits.vocabulary) throw InputError("topk_sample_logprobs is more than the vocabulary has");
}

std::int64_t result_bytes(const SampleOperation& operation, ModelLimits limits) {
  const std::int64_t prompt = std::min(std::ssize(operation.request.prompt), limits.context);
  const std::int64_t tokens = std::min<std::int64_t>(operation.max_tokens, limits.context - prompt);
  const std::int64_t scores = operation.request.score_prompt ? prompt * (1 + *operation.request.score_prompt) : 0;
  return (operation.samples * (bytes_of_response + (tokens * (1 + operation.likeliest) * bytes_of_scored_token))) +
         (scores * bytes_of_scored_token);
}

SampleResult sample_result(const SampleOperation& operation, SampledGroup group) {
  SampleResult result;
  result.responses.reserve(group.responses.size());
  for (const Response& response : group.responses) {
    Likeliest likeliest = at_width(response.likeliest, response.tokens.size(), operation.likeliest);
    std::ranges::replace(likeliest.logprobs, Likeliest::vacant, no_logprob);
    result.responses.push_back({.tokens = response.tokens,
                                .logprobs = response.logprobs,
                                .finish = response.finish,
                                .likeliest = std::move(likeliest)});
  }
  if (const auto width = operation.request.score_prompt) {
    result.prompt = padded(std::move(group.prompt), static_cast<std::size_t>(*width), operation.scored_tokens);
  }
  return result;
}

SampleRecord sample_record(const Response& response) {
  return {.tokens = response.tokens, .likeliest = at_width(response.likeliest, response.tokens.size(), recorded_ids)};
}

}  // namespace troupe
