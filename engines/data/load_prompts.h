#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/data/data_settings.h"
#include "engines/data/prompt_source.h"

namespace troupe {

class TextCodec;

/// What the model and the reward require of every row.
struct PromptLimits {
  std::size_t max_prompt_tokens = std::numeric_limits<std::size_t>::max();
  /// Reward::label_problem. Leave it empty if the reward needs no label; a row may then go without one.
  std::function<std::optional<std::string>(const std::string& label)> label_problem;
  /// Columns that the reward or the environment reads, so every row needs them.
  std::vector<std::string> needed_columns;
};

struct LoadedPrompts {
  std::shared_ptr<const PromptSource> prompts;  ///< Never empty.
  std::vector<std::string> warnings;            ///< For the user; they include any skipped rows.
  DataSummary summary;
};

/// Reads and checks every row of `source`. A prompt is rendered and tokenised again each time it is asked for.
/// Throws one InputError that lists the bad rows by line.
LoadedPrompts load_prompts(const DataSource& source, const DataSettings& settings,
                           std::shared_ptr<const TextCodec> codec, const PromptLimits& limits);

}  // namespace troupe
