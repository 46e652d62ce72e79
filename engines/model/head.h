#pragma once

#include <cstdint>

namespace troupe {

/// What a transformer predicts from its last hidden state: the next token, or one value.
enum class Head : std::uint8_t { policy, value };

}  // namespace troupe
