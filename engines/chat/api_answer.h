#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engines/chat/reply_format.h"
#include "messages/sampling.h"

namespace troupe {

struct ApiRequest;

/// One of a request's `n` replies.
struct Choice {
  Response response;      ///< It may continue earlier turns.
  std::size_t first = 0;  ///< Where in `response` this reply begins.
  bool finished = false;
  ParsedReply reply;     ///< What the client may see so far.
  bool trimmed = false;  ///< The client does not see all that was sampled, such as its stop string.
  PromptScores top;      ///< If they were asked for, the likeliest tokens in place of each of the reply's.

  [[nodiscard]] std::span<const Token> tokens() const { return std::span(response.tokens).subspan(first); }
};

struct TokenUsage {
  std::int64_t prompt = 0;
  std::int64_t cached = 0;
};

/// Writes a request's answer in OpenAI's forms. The request and the codec must outlive it.
class ApiAnswer {
 public:
  ApiAnswer(const ApiRequest& request, const TextCodec& text);

  [[nodiscard]] std::string whole(std::span<const Choice> choices, TokenUsage usage);

  /// Server-sent events with what the choices have gained since the last call. Once all have finished they include the
  /// end of the stream.
  [[nodiscard]] std::string events(std::span<const Choice> choices, TokenUsage usage);

 private:
  using Json = nlohmann::ordered_json;

  /// How much of a choice has been written.
  struct Progress {
    bool begun = false;
    bool ended = false;
    std::size_t reasoning = 0;
    std::size_t content = 0;
    std::size_t tokens = 0;
    std::size_t characters = 0;
  };

  [[nodiscard]] Json envelope(Json choices) const;
  /// These give what is new, and record it as written.
  Json advance(const Choice& choice, std::size_t index);
  Json message(const Choice& choice, Progress& progress) const;
  Json logprobs(const Choice& choice, Progress& progress) const;

  const ApiRequest& request_;
  const TextCodec& text_;
  std::string id_;
  std::int64_t created_;
  std::vector<Progress> progress_;
};

}  // namespace troupe
