#include "engines/text/tokenizer/character_set.h"

#include <spdlog/fmt/fmt.h>

#include <cctype>
#include <cstdint>
#include <map>

#include "engines/support/error.h"
#include "engines/text/unicode/regex.h"

namespace troupe {
namespace {

/// PCRE2 lacks the long names of Unicode's categories, and means other sets by POSIX's names.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only a lack of memory could throw.
const std::map<std::string, std::string> sets_by_name{
    {"alpha", R"(\p{Alphabetic})"},
    {"alnum", R"(\p{Alphabetic}\p{Nd})"},
    {"word", R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})"},
    {"digit", R"(\p{Nd})"},
    {"xdigit", "0-9A-Fa-f"},
    {"space", R"(\p{White_Space})"},
    {"blank", R"(\p{Zs}\t)"},
    {"cntrl", R"(\p{Cc})"},
    {"punct", R"(\p{P})"},
    {"posixpunct", R"(\p{P}\p{S})"},
    {"graph", R"(\p{L}\p{M}\p{N}\p{P}\p{S}\p{Cf}\p{Co})"},
    {"letter", R"(\p{L})"},
    {"casedletter", R"(\p{Lu}\p{Ll}\p{Lt})"},
    {"uppercaseletter", R"(\p{Lu})"},
    {"lowercaseletter", R"(\p{Ll})"},
    {"titlecaseletter", R"(\p{Lt})"},
    {"modifierletter", R"(\p{Lm})"},
    {"otherletter", R"(\p{Lo})"},
    {"mark", R"(\p{M})"},
    {"nonspacingmark", R"(\p{Mn})"},
    {"number", R"(\p{N})"},
    {"decimalnumber", R"(\p{Nd})"},
    {"punctuation", R"(\p{P})"},
    {"symbol", R"(\p{S})"},
    {"separator", R"(\p{Z})"},
    {"spaceseparator", R"(\p{Zs})"},
    {"control", R"(\p{Cc})"},
    {"other", R"(\p{C})"},
};

bool compiles(const std::string& pattern) try {
  const Regex compiled(pattern);
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

CharacterSet CharacterSet::range(char32_t first, char32_t last) {
  const auto spelt = [](char32_t code) { return fmt::format("\\x{{{:x}}}", static_cast<std::uint32_t>(code)); };
  return CharacterSet(first == last ? spelt(first) : spelt(first) + "-" + spelt(last));
}

std::optional<CharacterSet> CharacterSet::property(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name) {
    if (letter == ' ' || letter == '_' || letter == '-') continue;
    if (std::isalnum(letter) == 0) return std::nullopt;
    plain += static_cast<char>(std::tolower(letter));
  }
  if (const auto known = sets_by_name.find(plain); known != sets_by_name.end()) return CharacterSet(known->second);
  // A script's bare name would also take in the punctuation that it shares with others.
  for (const std::string& item : {"\\p{sc=" + plain + "}", "\\p{" + plain + "}"}) {
    if (compiles(item)) return CharacterSet(item);
  }
  return std::nullopt;
}

void CharacterSet::add(const CharacterSet& other) {
  items_ += other.items_;
  others_.insert(others_.end(), other.others_.begin(), other.others_.end());
}

CharacterSet CharacterSet::complement() const {
  if (others_.empty() && items_.starts_with("\\p{") && items_.find('}') + 1 == items_.size()) {
    return CharacterSet("\\P" + items_.substr(2));
  }
  CharacterSet result;
  result.others_ = {others_.empty() ? "[^" + items_ + "]" : "(?s:(?!" + pattern() + ").)"};
  return result;
}

CharacterSet CharacterSet::within(const CharacterSet& other) const {
  CharacterSet result;
  result.others_ = {"(?:(?=" + other.pattern() + ")" + pattern() + ")"};
  return result;
}

std::string CharacterSet::pattern() const {
  std::string choices = items_.empty() ? "" : "[" + items_ + "]";
  for (const std::string& other : others_) choices += (choices.empty() ? "" : "|") + other;
  return others_.size() + (items_.empty() ? 0 : 1) == 1 ? choices : "(?>" + choices + ")";
}

}  // namespace troupe
