#pragma once

/// What `PolicyLoss` adds to the totals of messages/training.h.
namespace troupe::total {

inline constexpr const char* kl = "kl";
/// Tokens whose correction was truncated or dropped.
inline constexpr const char* capped = "capped";

}  // namespace troupe::total
