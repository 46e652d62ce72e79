#include "pipelines/serve/results.h"

namespace troupe {

std::int64_t held_bytes(const Result& result) {
  std::int64_t bytes = sizeof result;
  if (const auto* const problem = std::get_if<Problem>(&result)) bytes += std::ssize(problem->text);
  if (const auto* const pass = std::get_if<PassResult>(&result)) {
    for (const DatumOutputs& datum : pass->outputs) {
      bytes += static_cast<std::int64_t>(sizeof datum + ((datum.values.size() + datum.losses.size()) * sizeof(float)));
    }
  }
  if (const auto* const sample = std::get_if<SampleResult>(&result)) {
    for (const Response& response : sample->responses) {
      bytes += bytes_of_response +
               ((std::ssize(response.tokens) + std::ssize(response.likeliest.ids)) * bytes_of_scored_token);
    }
    if (const auto& scores = sample->prompt) {
      bytes += (std::ssize(scores->logprobs) + std::ssize(scores->likeliest)) * bytes_of_scored_token;
    }
  }
  return bytes;
}

}  // namespace troupe
