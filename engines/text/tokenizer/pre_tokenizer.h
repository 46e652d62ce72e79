#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engines/text/tokenizer/settings.h"
#include "engines/text/unicode/regex.h"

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
    Prepend prepend = Prepend::never;
    std::string space = " ";  ///< What spaces become.
  };

  explicit PreTokenizer(const nlohmann::json& description);

  /// Visits each word, as raw bytes. None is empty. `first` says that nothing came before `text`.
  void split(std::string_view text, bool first, const Visit& visit) const { split_from(0, text, first, visit); }

  [[nodiscard]] bool byte_level() const { return byte_level_; }

 private:
  void split_from(std::size_t stage_index, std::string_view text, bool first, const Visit& visit) const;

  std::vector<Stage> stages_;
  bool byte_level_ = false;
};

}  // namespace troupe
