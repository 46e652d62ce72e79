#include "engines/rewards/math/final_answer.h"

#include <optional>

#include "engines/rewards/trim.h"
#include "engines/text/regex.h"

namespace troupe {
namespace {

constexpr auto npos = std::string_view::npos;

std::optional<std::string_view> after_last(std::string_view marker, std::string_view text) {
  const std::size_t place = text.rfind(marker);
  return place == npos ? std::nullopt : std::optional(text.substr(place + marker.size()));
}

/// The command's argument: a braced group, or, as in `$\boxed 5$`, a word.
std::string_view argument(std::string_view text) {
  if (!text.starts_with('{')) return text.substr(0, text.find_first_of("$ \n"));
  std::size_t depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '{') {
      ++depth;
    } else if (text[i] == '}' && --depth == 0) {
      return text.substr(1, i - 1);
    }
  }
  return {};
}

}  // namespace

std::string_view after_thinking(std::string_view prompt, std::string_view response) {
  const std::optional<std::string_view> conclusion = after_last("</think>", response);
  if (!conclusion && trimmed(prompt).ends_with("<think>")) return {};
  const std::string_view text = conclusion.value_or(response);
  return text.find("<think>") == npos ? text : std::string_view();
}

std::string_view marked_answer(std::string_view text) {
  std::optional<std::string_view> box = after_last("\\boxed", text);
  if (const auto later = after_last("\\fbox", box.value_or(text))) box = later;
  if (box) return trimmed(argument(trimmed(*box)));
  const std::string_view ending = trimmed(after_last("####", text).value_or(""));
  return trimmed(ending.substr(0, ending.find('\n')));
}

std::string_view first_hashed_number(std::string_view text) {
  constexpr std::string_view marker = "#### ";
  for (std::size_t place = text.find(marker); place != npos; place = text.find(marker, place + 1)) {
    const std::string_view rest = text.substr(place + marker.size());
    const std::size_t sign = rest.starts_with('-') ? 1 : 0;
    const std::string_view number = rest.substr(0, rest.find_first_not_of("0123456789.,", sign));
    if (number.size() > sign) return number;
  }
  return {};
}

std::string_view last_number(std::string_view text) {
  static const Regex number(R"((?x)
      (?: (?<! [\w)] ) [-−] (?: \\?\$ )? )?  # After a word or a number, a hyphen is no sign.
      (?: [0-9]*+ \\[dt]?frac \{ -?[0-9]++ \} \{ [0-9]++ \}
        | (?: [1-9][0-9]{0,2} (?: ,[0-9]{3} (?![0-9]) )++ | [0-9]++ | (?<! [\w.] ) (?= \.[0-9] ) )
          (?: \.[0-9]++ )?
          (?: [eE][-+]?[0-9]++ | /[0-9]++ | \^ -?[0-9]++ | \^\{ -?[0-9]++ \} )?
      )
      (?: \\?% )?)");
  std::string_view last;
  number.for_each_match(text,
                        [&](const RegexMatch& match) { last = text.substr(match.begin, match.end - match.begin); });
  return last;
}

}  // namespace troupe
