#pragma once

/// verl's limits, which keep every exponential finite in fp32.
namespace troupe::bound {

inline constexpr double log_ratio = 20.0;
inline constexpr double gspo_log_ratio = 10.0;
inline constexpr double k3 = 10.0;

}  // namespace troupe::bound
