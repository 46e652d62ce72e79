#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "engines/text/regex.h"

namespace troupe {

/// The "pre_tokenizer" of tokenizer.json: cuts text into the words that BPE merges within.
class PreTokenizer {
 public:
  using Visit = std::function<void(std::string_view)>;

  /// What becomes of the parts that a pattern matches.
  enum class Behavior : std::uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  struct Stage {
    std::optional<Regex> pattern;
    Behavior behavior = Behavior::isolated;
    bool invert = false;
    bool add_prefix_space = false;
  };

  explicit PreTokenizer(const nlohmann::json& description);

  /// Visits each word, as raw bytes. None is empty.
  void split(std::string_view text, const Visit& visit) const { split_from(0, text, visit); }

 private:
  void split_from(std::size_t stage_index, std::string_view text, const Visit& visit) const;

  std::vector<Stage> stages_;
};

}  // namespace troupe
