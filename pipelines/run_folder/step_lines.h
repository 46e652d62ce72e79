#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>

/// Files of JSON Lines whose objects come in the order of their `step`.
namespace troupe {

struct StepLine {
  std::int64_t step = 0;
  std::int64_t begin = 0;  ///< Offsets in the file.
  std::int64_t end = 0;
  std::string text;
};

/// The last whole line of a step up to `step`, if there is one. It reads from the end, and only that far.
std::optional<StepLine> last_line_up_to(const std::filesystem::path& file,
                                        std::int64_t step = std::numeric_limits<std::int64_t>::max());

}  // namespace troupe
