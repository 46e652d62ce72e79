#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace troupe {

/// "1 step", "2 steps".
std::string plural(std::integral auto count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace troupe
