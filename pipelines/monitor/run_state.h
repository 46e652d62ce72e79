#pragma once

#include <string_view>

namespace troupe {

/// States that a run cannot report itself.
namespace run_state {
inline constexpr const char* killed = "killed";              ///< Its process is gone, and left no final status.
inline constexpr const char* unresponsive = "unresponsive";  ///< It may be alive, but does not answer.
inline constexpr const char* unknown = "unknown";            ///< Its folder holds no status.
}  // namespace run_state

inline bool has_ended(std::string_view state) {
  return state == "done" || state == "stopped" || state == "failed" || state == run_state::killed;
}

/// Whether a run in this state answers.
inline bool is_live(std::string_view state) {
  return !has_ended(state) && state != run_state::unresponsive && state != run_state::unknown;
}

}  // namespace troupe
