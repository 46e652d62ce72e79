#pragma once

#include <cstddef>

namespace troupe {

/// The bytes of a text from `begin` up to `end`.
struct TextSpan {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const TextSpan&) const = default;
};

}  // namespace troupe
