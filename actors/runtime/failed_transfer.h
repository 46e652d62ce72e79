#pragma once

#include <string_view>

namespace troupe {

/// Begins the cause of a failure that is the network's, and so is worth another try.
inline constexpr std::string_view failed_transfer = "a transfer of tensors failed: ";

}  // namespace troupe
