#pragma once

#include <string>
#include <vector>

namespace troupe {

/// A commit of a repository, and its files.
struct Listing {
  /// Reads the hub's description of a revision. Throws HubError.
  explicit Listing(const std::string& json);

  [[nodiscard]] std::string json() const;

  std::string commit;
  std::vector<std::string> files;
};

}  // namespace troupe
