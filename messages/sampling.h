#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/tokens.h"

namespace troupe {

struct SamplingSettings {
  double temperature = 1.0;  ///< 0 is greedy, and then log-probabilities are those of temperature 1.
  std::int32_t top_k = 0;    ///< 0 keeps every token.
  double top_p = 1.0;        ///< Applied to what top-k leaves.
  bool ignore_eos = false;
  std::vector<std::string> stop;   ///< A response ends with the token that completes one of these.
  std::vector<Token> stop_tokens;  ///< Besides the model's own; `ignore_eos` leaves these in force.

  TROUPE_FIELDS(temperature, top_k, top_p, ignore_eos, stop, stop_tokens)
};

enum class Finish : std::uint8_t { stop, length };
constexpr Finish last_value(Finish /*type*/) {
  return Finish::length;
}

struct Response {
  std::vector<Token> tokens;      ///< As sampled, with the stop token.
  std::vector<float> logprobs;    ///< Under the distribution that each token was drawn from.
  std::vector<Version> versions;  ///< Of the weights that drew each token.
  KeptTokens kept;
  Finish finish = Finish::length;
  std::string text;  ///< Valid UTF-8, without special tokens or the stop token; it ends with any stop string.
  /// 0 for a token that an environment gave and 1 for a sampled one; empty if all were sampled. A given token has the
  /// log-probability 0, and the version of the token before it.
  std::vector<std::uint8_t> mask;
  /// If the request asked for it: of the prompt's tokens, and then of each of its own that has been an input.
  Routing routing;
  Likeliest likeliest;  ///< If the request asked for them: of the distribution that each token was drawn from.

  TROUPE_FIELDS(tokens, logprobs, versions, kept, finish, text, mask, routing, likeliest)
};

/// One response to be drawn. Its random stream depends on the seed alone.
struct Draw {
  std::uint64_t seed = 0;
  std::int32_t max_new_tokens = 0;  ///< The engine lowers it to what the model's context leaves.
  /// The response so far, which the engine continues and counts in `max_new_tokens`. It is returned unchanged if its
  /// `finish` is `stop`, or if it has no room left.
  Response begun;
  /// If not 0, the engine may keep the finished response's KV cache for a later draw of the same episode, and the
  /// prompt's for any later request.
  std::uint64_t episode = 0;

  TROUPE_FIELDS(seed, max_new_tokens, begun, episode)
};

/// Asks for a group: several responses to one prompt.
struct SampleRequest {
  std::uint64_t id = 0;       ///< Unique among the requests that an engine holds.
  std::int64_t priority = 0;  ///< Lower goes first; ties go in order of arrival.
  std::vector<Token> prompt;
  std::vector<Draw> draws;
  SamplingSettings sampling;
  /// Asks for the prompt's scores too, with this many of the likeliest tokens at each position.
  std::optional<std::int32_t> score_prompt;
  bool record_routing = false;        ///< Asks a mixture of experts for each response's `routing`.
  std::int32_t record_likeliest = 0;  ///< The width of each response's `likeliest`.

  TROUPE_FIELDS(id, priority, prompt, draws, sampling, score_prompt, record_routing, record_likeliest)
};

/// At temperature 1, for each token of a prompt but the first.
struct PromptScores {
  std::vector<float> logprobs;
  std::vector<Token> likeliest;  ///< A row for each position, the likeliest first.
  std::vector<float> likeliest_logprobs;

  TROUPE_FIELDS(logprobs, likeliest, likeliest_logprobs)
};

struct SampledGroup {
  std::uint64_t id = 0;
  std::vector<Response> responses;  ///< In the order of the request's draws.
  PromptScores prompt;              ///< Empty unless the request asked for them.
  std::int64_t cached_tokens = 0;   ///< How many of the tokens that it was given the KV cache already held.

  TROUPE_FIELDS(id, responses, prompt, cached_tokens)
};

}  // namespace troupe
