#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "pipelines/serve/datums.h"
#include "pipelines/serve/results.h"

namespace troupe {

struct SampleOperation {
  SampleRequest request;  ///< Its draws are made only when it is sent, since they dwarf a waiting request.
  std::int32_t samples = 1;
  std::uint64_t seed = 0;
  std::int32_t max_tokens = 0;
  std::optional<std::int64_t> scored_tokens;  ///< How many of the prompt's last tokens to score, if not all.
  std::int32_t likeliest = 0;                 ///< How many of the likeliest ids to return for each sampled token.
  bool records = false;                       ///< Its sequences are recorded for `stable_reinforce`.
};

/// The id of one of a request's sequences.
std::string sequence_id(const std::string& request, std::size_t index);

/// Throws InputError.
void check_operation(const SampleOperation& operation, ModelLimits limits);

/// The most memory that an operation's result can take.
std::int64_t result_bytes(const SampleOperation& operation, ModelLimits limits);

/// What the client gets of the generator's answer. `operation` need not have its prompt.
SampleResult sample_result(const SampleOperation& operation, SampledGroup group);

SampleRecord sample_record(const Response& response);

}  // namespace troupe
