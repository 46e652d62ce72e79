#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

/// A set of characters, spelt for PCRE2, whose own classes can neither nest nor intersect.
class CharacterSet {
 public:
  CharacterSet() = default;

  /// `items` are the inside of a class without its ^.
  explicit CharacterSet(std::string items) : items_(std::move(items)) {}

  static CharacterSet range(char32_t first, char32_t last);

  /// What Oniguruma means by \p{name}, within a class. None for a name that PCRE2 does not know, such as a block's.
  static std::optional<CharacterSet> property(std::string_view name);

  void add(const CharacterSet& other);
  [[nodiscard]] CharacterSet complement() const;
  [[nodiscard]] CharacterSet within(const CharacterSet& other) const;

  /// Matches one character, and takes a quantifier.
  [[nodiscard]] std::string pattern() const;

 private:
  std::string items_;
  std::vector<std::string> others_;  ///< Patterns for the parts that no class can spell.
};

}  // namespace troupe
