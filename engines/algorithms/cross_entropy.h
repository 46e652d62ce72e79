#pragma once

namespace troupe::column {

/// A column of the candidates. With it, they are the targets of `cross_entropy`, in place of each token's own.
inline constexpr const char* target_weights = "target_weights";

}  // namespace troupe::column
