#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace troupe {

/// A row as a reader found it. Every format becomes the text of a JSON object, so that numbers keep their spelling.
struct RawRow {
  std::size_t line = 0;  ///< From 1; 0 in a format without lines.
  std::size_t item = 0;  ///< From 1, where a line may hold many rows; otherwise 0.
  std::string json;
  std::string trouble;  ///< Why the row could not be read, with the remedy.
};

using RowVisitor = std::function<void(RawRow)>;

inline constexpr std::size_t max_row_bytes = 64U << 20U;
inline constexpr std::size_t max_row_nesting = 64;
inline constexpr std::size_t max_row_keys = 20'000;

}  // namespace troupe
