#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

namespace troupe {

/// A prompt and its label as the data gives them, whatever its format.
struct Row {
  nlohmann::ordered_json prompt;  ///< Meant to be text or chat messages.
  std::optional<std::string> label;
  std::string label_trouble;  ///< Why there is no label, with the remedy.
};

/// Called for each row in order. `read` throws InputError if the row is broken.
using RowVisitor = std::function<void(std::size_t line, const std::function<Row()>& read)>;

}  // namespace troupe
