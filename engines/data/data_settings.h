#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// Files, globs, `hf://datasets/...` addresses or `builtin:NAME`, read one after another.
using DataSource = std::vector<std::string>;

enum class BadRows : std::uint8_t { error, skip };

/// The config's `data:` section. Error messages refer to these members by their config keys.
struct DataSettings {
  std::string prompt_key = "prompt";  ///< Dotted keys reach nested fields.
  std::string label_key = "label";
  std::string messages_key = "messages";  ///< This and the next are for supervised examples.
  std::string completion_key = "completion";
  std::string chosen_key = "chosen";  ///< This and the next are for preference pairs.
  std::string rejected_key = "rejected";
  std::string tools_key = "tools";
  bool chat_template = true;
  std::string chat_template_kwargs = "{}";     ///< A JSON object.
  std::optional<std::string> prompt_template;  ///< Jinja over the row's fields, in place of `prompt_key`.
  std::optional<std::string> system_prompt;    ///< Goes before each prompt that has no system message of its own.
  BadRows bad_rows = BadRows::error;
  std::string section = "data";  ///< Where a message tells the user to set these: a named source has its own.
};

/// Statistics from checking a source. Lengths are in tokens, over the usable rows.
struct DataSummary {
  std::size_t rows = 0;
  std::size_t skipped = 0;
  std::size_t files = 0;
  std::size_t shortest = 0;
  std::size_t median = 0;
  std::size_t p90 = 0;
  std::size_t p99 = 0;
  std::size_t longest = 0;
  /// Covers the usable rows and their row numbers. Taken before the chat template, which may print today's date.
  std::uint64_t checksum = 0;
  /// Covers every column of the usable rows, whatever the files' format and the order of their keys.
  std::uint64_t columns_checksum = 0;
  std::vector<std::string> formats;  ///< One line for each file format that was detected.
};

}  // namespace troupe
