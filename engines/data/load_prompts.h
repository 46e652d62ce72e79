#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/data/prompt_source.h"

namespace troupe {

class TextCodec;

enum class BadRows : std::uint8_t { error, skip };

/// Messages name these as the keys of the config's `data:` section.
struct DataSettings {
  std::string prompt_key = "prompt";  ///< Dotted keys reach nested fields.
  std::string label_key = "label";
  bool chat_template = true;
  std::optional<std::string> system_prompt;  ///< Goes before each prompt that has no system message of its own.
  BadRows bad_rows = BadRows::error;
};

/// What the model and the reward ask of every row.
struct PromptLimits {
  std::size_t max_prompt_tokens = std::numeric_limits<std::size_t>::max();
  /// Reward::label_problem. Leave it empty if the reward needs no label; a row may then go without one.
  std::function<std::optional<std::string>(const std::string& label)> label_problem;
};

struct LoadedPrompts {
  std::shared_ptr<const PromptSource> prompts;  ///< Never empty.
  std::vector<std::string> warnings;            ///< For the user; they include any skipped rows.
  std::size_t skipped = 0;
};

/// Reads and checks every row of `source`: a JSON Lines file, `builtin:NAME` or `builtin:NAME:eval`.
/// Throws one InputError that lists the bad rows by line.
LoadedPrompts load_prompts(const std::string& source, const DataSettings& settings,
                           std::shared_ptr<const TextCodec> codec, const PromptLimits& limits);

}  // namespace troupe
