#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

struct SpawnRequest {
  std::string program;  ///< Looked for on PATH if it has no slash.
  std::vector<std::string> arguments;
  std::array<int, 3> streams{};                       ///< Its standard input, output and error.
  std::optional<std::vector<std::string>> variables;  ///< This process's, if left out.
  std::filesystem::path folder;                       ///< Likewise.
  int passed = -1;                                    ///< One more descriptor, which it gets as `passed_descriptor`.
};

/// Far from those that shell scripts open by number.
inline constexpr int passed_descriptor = 147;

/// Starts a process as the leader of a new group, with no other descriptors and with every signal at its default.
/// Throws std::system_error.
pid_t spawn_process(SpawnRequest request);

}  // namespace troupe
