#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

struct RegexMatch {
  std::size_t begin = 0;  ///< Byte offsets of the whole match.
  std::size_t end = 0;
  /// Views into the searched text. Group 0 is the whole match; a group that took no part is empty.
  std::vector<std::optional<std::string_view>> groups;
};

/// A Perl-style pattern over UTF-8, with Unicode classes. Cheap to copy and safe to share between threads.
/// Searching throws InputError if the text is not UTF-8, or if the pattern backtracks too much on it.
class Regex {
 public:
  /// Throws InputError with the offset of the mistake.
  explicit Regex(std::string_view pattern);

  /// Not counting group 0.
  [[nodiscard]] std::size_t group_count() const;

  /// The first match that begins at byte `offset` or later.
  [[nodiscard]] std::optional<RegexMatch> search(std::string_view text, std::size_t offset = 0) const;

  /// Visits the matches from left to right, without overlap. Faster than repeated searches.
  void for_each_match(std::string_view text, const std::function<void(const RegexMatch&)>& visit) const;

  /// `text` with what `replacement` gives in place of each match.
  [[nodiscard]] std::string replace(std::string_view text,
                                    const std::function<std::string(const RegexMatch&)>& replacement) const;

 private:
  struct Program;
  class Matcher;
  std::shared_ptr<const Program> program_;
};

}  // namespace troupe
