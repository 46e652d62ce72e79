#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "messages/sampling.h"
#include "pipelines/serve/role_client.h"

/// How the requests of a server's clients end.
namespace troupe {

struct DatumOutputs {
  std::vector<float> values;
  std::int32_t width = 0;     ///< Of a row of `values`, if they have two dimensions.
  std::vector<float> losses;  ///< Each token's. Empty if the pass lacked the loss's inputs.
};

struct PassResult {
  std::string name;  ///< Of the values: logprobs or values.
  std::vector<DatumOutputs> outputs;
  std::map<std::string, double> metrics;
};

struct StepMetrics {
  std::map<std::string, double> metrics;
};

/// What the protocol puts in a place of the likeliest tokens that holds none.
inline constexpr float no_logprob = -99999;

struct SampleResult {
  std::vector<Response> responses;
  std::optional<PromptScores> prompt;  ///< With a row for the first token too. NaN marks a row that was not scored.
};

using TextResult = std::map<std::string, std::string>;

using Result = std::variant<Problem, TextResult, PassResult, StepMetrics, SampleResult>;
using OnResult = std::function<void(Result)>;

inline constexpr std::int64_t bytes_of_response = sizeof(Response);
inline constexpr std::int64_t bytes_of_scored_token = sizeof(Token) + sizeof(float);

/// About how much memory a result takes.
std::int64_t held_bytes(const Result& result);

/// Every id that a server gives out starts with that of its session.
inline std::string session_of(const std::string& id) {
  return id.substr(0, id.find(':'));
}

}  // namespace troupe
