#pragma once

namespace troupe::column {

/// The ids to score, where they are not the response's own tokens, which stay the model's input. A forward pass reads
/// it too. Floats hold ids up to 2^24 exactly.
inline constexpr const char* targets = "targets";

}  // namespace troupe::column
