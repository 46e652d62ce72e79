#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "pipelines/driver/trained_sample.h"

namespace troupe {

/// The lines of samples.jsonl.
std::string sample_lines(std::int64_t step, std::span<const TrainedSample> samples, bool with_tokens);

/// The lines of eval_samples.jsonl. A lone source has the empty name, and is written as "eval".
std::string eval_sample_lines(std::int64_t step, const std::string& source, std::span<const TrainedSample> samples,
                              bool with_tokens);

/// The finish reason, as both files spell it.
const char* finish_name(Finish finish);

}  // namespace troupe
