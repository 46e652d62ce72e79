#pragma once

#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// The name that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> nearest_name(const std::string& word, const std::vector<std::string>& names);

/// What to do about the unknown `key`: the key that was probably meant, or else those that its section has.
std::string suggest_key(const std::string& key, const std::vector<std::string>& keys);

}  // namespace troupe
