#include "engines/text/tokenizer/oniguruma.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/tokenizer/character_set.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

constexpr int deepest_pattern = 64;

/// Outside a class, Oniguruma also counts Latin-1's superscripts and fractions as parts of words.
CharacterSet word_characters(bool in_class) {
  CharacterSet word = CharacterSet::property("word").value();
  if (!in_class) word.add(CharacterSet(R"(\xb2\xb3\xb9\xbc-\xbe)"));
  return word;
}

bool has_case(char32_t code) {
  const auto point = static_cast<utf8proc_int32_t>(code);
  return utf8proc_category(point) == UTF8PROC_CATEGORY_LL || utf8proc_tolower(point) != point ||
         utf8proc_toupper(point) != point;
}

/// Recursive descent over Oniguruma's syntax. It writes only what means the same to both engines.
class Translator {
 public:
  explicit Translator(std::string_view pattern) : whole_(pattern), rest_(pattern) {}

  std::string translate() {
    std::string result = alternatives();
    if (!rest_.empty()) refuse("a ) that closes nothing");
    return result;
  }

  [[noreturn]] void refuse(const std::string& construct) const {
    throw InputError("the pattern '" + std::string(whole_) + "' has " + construct +
                     ", which is not supported; choose a model with another tokenizer");
  }

 private:
  struct Options {
    bool ignore_case = false;
    bool dot_takes_newline = false;
  };

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("an unfinished end");
    const Utf8Character character = first_character(rest_);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  std::string_view take_until(std::string_view end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    if (!take(end)) refuse("a missing " + std::string(end));
    return text;
  }

  void descend() {
    if (++depth_ > deepest_pattern) refuse("brackets nested over " + std::to_string(deepest_pattern) + " deep");
  }

  std::string alternatives() {
    descend();
    std::string result;
    while (!rest_.empty() && rest_.front() != ')') {
      if (take("|")) {
        result += '|';
        previous_letter_ = 0;
      } else if (take("(?#")) {
        if (take_until(")").ends_with('\\')) refuse("an escape in a comment");
      } else if (const std::optional<std::string> test = assertion()) {
        result += *test;
      } else {
        result += repeated(atom());
      }
    }
    --depth_;
    return result;
  }

  std::optional<std::string> assertion() {
    if (take("^")) return R"((?:\A|(?<=\n)(?!\z)))";
    if (take("$")) return R"((?=\n|\z))";
    if (take("\\A")) return R"(\A)";
    if (take("\\z")) return R"(\z)";
    if (take("\\Z")) return R"((?=\n?\z))";
    if (const bool edge = take("\\b"); edge || take("\\B")) {
      const std::string word = word_characters(/*in_class=*/false).pattern();
      return "(?(?<=" + word + (edge ? ")(?!" : ")(?=") + word + (edge ? ")|(?=" : ")|(?!") + word + "))";
    }
    for (const char* start : {"(?=", "(?!", "(?<=", "(?<!"}) {
      if (take(start)) return start + rest_of_group(options_);
    }
    return std::nullopt;
  }

  std::string rest_of_group(Options inner) {
    const Options outer = std::exchange(options_, inner);
    const std::string body = alternatives();
    options_ = outer;
    if (!take(")")) refuse("a missing )");
    return body + ")";
  }

  std::string group() {
    if (!take("?")) return "(?:" + rest_of_group(options_);
    if (take(">")) return "(?>" + rest_of_group(options_);
    if (take("<")) {
      take_until(">");
      return "(?:" + rest_of_group(options_);
    }
    Options inner = options_;
    for (bool on = true; !take(":");) {
      if (take("-")) {
        on = false;
      } else if (take("i")) {
        inner.ignore_case = on;
      } else if (take("m")) {
        inner.dot_takes_newline = on;
      } else if (take(")")) {
        // An option on its own opens a group that takes in all later alternatives.
        options_ = inner;
        return "(?:" + alternatives() + ")";
      } else {
        refuse("the group or option (?" + next_character());
      }
    }
    return "(?:" + rest_of_group(inner);
  }

  [[nodiscard]] std::string next_character() const {
    return std::string(rest_.substr(0, rest_.empty() ? 0 : first_character(rest_).size));
  }

  std::string atom() {
    if (take("(")) return group();
    if (interval() || rest_.find_first_of("?*+") == 0) refuse("a quantifier with nothing to repeat");
    const char32_t before = std::exchange(previous_letter_, 0);
    if (take(".")) return options_.dot_takes_newline ? "(?s:.)" : R"([^\n])";
    if (take("[")) return bracket_class().pattern();
    if (const std::optional<CharacterSet> set = named_set(/*in_class=*/false)) return set->pattern();
    const char32_t code = single_character();
    if (options_.ignore_case && code < 0x80) {
      previous_letter_ = std::tolower(static_cast<int>(code));
      // Oniguruma lets these match one character, such as ß.
      const std::string pair{static_cast<char>(before), static_cast<char>(previous_letter_)};
      if (pair == "ss" || pair == "st" || pair == "ff" || pair == "fi" || pair == "fl") {
        refuse("'" + pair + "' under (?i)");
      }
    }
    return in_any_case(code, code).pattern();
  }

  /// Takes {n}, {n,}, {,m} or {n,m}. Any other brace is a character.
  std::optional<std::string> interval() {
    if (!rest_.starts_with('{')) return std::nullopt;
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}') return std::nullopt;
    const std::string bounds(rest_.substr(1, end - 1));
    if (bounds.empty() || bounds == "," || std::ranges::count(bounds, ',') > 1) return std::nullopt;
    rest_.remove_prefix(end + 1);
    return (bounds.starts_with(',') ? "{0" : "{") + bounds + "}";
  }

  /// After an interval, + repeats it, and so does ? after an exact count.
  std::string repeated(std::string operand) {
    for (int count = 0;; ++count) {
      std::string quantifier;
      if (rest_.find_first_of("?*+") == 0) {
        quantifier = static_cast<char>(take_character());
        if (rest_.find_first_of("?+") == 0) quantifier += static_cast<char>(take_character());
      } else if (const std::optional<std::string> bounds = interval()) {
        quantifier = *bounds;
        if (bounds->find(',') != std::string::npos && take("?")) quantifier += '?';
      } else {
        return operand;
      }
      if (count > 1) refuse("three quantifiers in a row");
      if (count > 0) operand.insert(0, "(?:").append(")");
      operand += quantifier;
    }
  }

  char32_t hexadecimal(std::string_view digits) const {
    std::uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    if (error != std::errc() || end != digits.data() + digits.size()) refuse("the code '" + repair_utf8(digits) + "'");
    return code;
  }

  char32_t take_hexadecimal(std::size_t count) {
    if (rest_.size() < count) refuse("an unfinished end");
    const char32_t code = hexadecimal(rest_.substr(0, count));
    rest_.remove_prefix(count);
    return code;
  }

  char32_t single_character() {
    if (!take("\\")) return take_character();
    if (take("x{")) return hexadecimal(take_until("}"));
    if (take("u")) return take_hexadecimal(4);
    if (take("x")) {
      const char32_t byte = take_hexadecimal(2);
      if (byte >= 0x80) refuse("a byte above \\x7F");
      return byte;
    }
    const char32_t code = take_character();
    if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return code;
    const std::size_t control = std::string_view("tnrfvaeb").find(static_cast<char>(code));
    if (control == std::string_view::npos) refuse(std::string("the escape \\") + static_cast<char>(code));
    return "\t\n\r\f\v\a\x1b\b"[control];
  }

  CharacterSet property(std::string_view name, bool negated, bool in_class) const {
    if (name.starts_with('^')) return property(name.substr(1), !negated, in_class);
    const std::optional<CharacterSet> set =
        name == "word" || name == "Word" ? word_characters(in_class) : CharacterSet::property(name);
    if (!set) refuse("the property '" + std::string(name) + "'");
    if (in_class && options_.ignore_case && (negated || (name != "space" && name != "digit" && name != "N"))) {
      refuse("the property '" + std::string(name) + "' in a class under (?i)");
    }
    return negated ? set->complement() : *set;
  }

  /// Takes \d, \p{L} or the like.
  std::optional<CharacterSet> named_set(bool in_class) {
    if (const bool negated = take("\\P{"); negated || take("\\p{")) return property(take_until("}"), negated, in_class);
    for (const auto& [escapes, name] : {std::pair{"dD", "digit"}, {"sS", "space"}, {"wW", "word"}, {"hH", "xdigit"}}) {
      for (const int index : {0, 1}) {
        if (take(std::string{'\\', escapes[index]})) return property(name, index == 1, in_class);
      }
    }
    if (!in_class || !take("[:")) return std::nullopt;
    const std::string_view name = take_until(":]");
    const bool negated = name.starts_with('^');
    const std::string_view bare = name.substr(negated ? 1 : 0);
    constexpr std::string_view posix =
        " alnum alpha ascii blank cntrl digit graph lower punct space upper xdigit word ";
    if (posix.find(" " + std::string(bare) + " ") == std::string_view::npos) refuse("[:" + std::string(name) + ":]");
    return property(bare == "punct" ? "PosixPunct" : bare, negated, in_class);
  }

  /// The engines fold case differently, so the other cases are written out.
  CharacterSet in_any_case(char32_t first, char32_t last) const {
    if (first > last || last > 0x10FFFF) refuse("a range that is empty or outside Unicode");
    CharacterSet set = CharacterSet::range(first, last);
    const auto add = [&](char32_t code) { set.add(CharacterSet::range(code, code)); };
    for (char32_t code = first; options_.ignore_case && code <= last; ++code) {
      if (!has_case(code)) continue;
      if (code >= 0x80) refuse("a letter outside ASCII under (?i)");
      add(code ^ 0x20U);
      if ((code | 0x20U) == 's') add(U'\u017f');
      if ((code | 0x20U) == 'k') add(U'\u212a');
    }
    return set;
  }

  CharacterSet class_item() {
    std::optional<CharacterSet> set = named_set(/*in_class=*/true);
    if (!set && take("[")) {
      if (options_.ignore_case) refuse("a nested class under (?i)");
      set = bracket_class();
    }
    const char32_t first = set ? 0 : single_character();
    if (rest_.starts_with("-]") || rest_.starts_with("-&&") || !take("-"))
      return set ? *set : in_any_case(first, first);
    if (set || rest_.starts_with('[')) refuse("a range that starts or ends with a class");
    return in_any_case(first, single_character());
  }

  /// Parses a character class, starting after its opening bracket.
  CharacterSet bracket_class() {
    descend();
    const bool negated = take("^");
    std::optional<CharacterSet> whole;
    do {
      if (rest_.starts_with("&&") || (whole && rest_.starts_with(']'))) refuse("an empty side of &&");
      if (whole && options_.ignore_case) refuse("&& under (?i)");
      CharacterSet side = class_item();  // The first item may be a literal `]`.
      while (!rest_.starts_with(']') && !rest_.starts_with("&&")) side.add(class_item());
      whole = whole ? whole->within(side) : side;
    } while (take("&&"));
    take("]");
    --depth_;
    return negated ? whole->complement() : *whole;
  }

  std::string_view whole_;
  std::string_view rest_;
  Options options_;
  char32_t previous_letter_ = 0;
  int depth_ = 0;
};

}  // namespace

Regex from_oniguruma(std::string_view pattern) {
  Translator translator(pattern);
  const std::string translated = translator.translate();
  try {
    return Regex(translated);
  } catch (const InputError& error) {
    const std::string_view text = error.what();
    translator.refuse("what PCRE2 cannot compile (" + std::string(text.substr(text.rfind(": ") + 2)) + ")");
  }
}

}  // namespace troupe
