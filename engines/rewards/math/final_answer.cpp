#include "engines/rewards/math/final_answer.h"

#include <algorithm>
#include <array>
#include <optional>

#include "engines/support/trim.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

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

/// Whether the prompt ends in an open think block, which may already have text. A tag in an instruction opens nothing.
bool opens_thinking(std::string_view prompt) {
  const std::size_t tag = prompt.rfind("<think>");
  if (tag == npos) return false;
  if (trimmed(prompt).ends_with("<think>")) return true;
  const std::string_view before = trimmed(prompt.substr(0, tag));
  const auto starts_turn = [&](const char* header) { return before.ends_with(header); };
  const auto follows = [&](const char* mark) { return prompt.find(mark, tag) != npos; };
  return std::ranges::any_of(std::array{"assistant", "Assistant:", "|>", "｜>", "[/INST]"}, starts_turn) &&
         std::ranges::none_of(std::array{"</think>", "<|", "<｜", "[INST]", "User:"}, follows);
}

struct Box {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::string_view content;
};

/// The boxes that are not inside another box. Empty if the last one has no content.
std::vector<Box> outer_boxes(std::string_view text) {
  std::vector<Box> boxes;
  for (std::size_t at = text.find('\\'); at != npos; at = text.find('\\', at + 1)) {
    const std::string_view rest = text.substr(at);
    if (!rest.starts_with("\\boxed") && !rest.starts_with("\\fbox")) continue;
    const std::string_view operand = trimmed(rest.substr(rest[1] == 'b' ? 6 : 5));
    const std::string_view content = argument(operand);
    if (content.data() == nullptr) return {};  // The box never closes.
    const std::size_t end = content.data() + content.size() - text.data() + (operand.starts_with('{') ? 1 : 0);
    boxes.push_back({.begin = at, .end = end, .content = trimmed(content)});
    at = std::max(at, end - 1);
  }
  return boxes.empty() || boxes.back().content.empty() ? std::vector<Box>() : boxes;
}

}  // namespace

std::string_view after_thinking(std::string_view prompt, std::string_view response) {
  const std::optional<std::string_view> conclusion = after_last("</think>", response);
  if (!conclusion && opens_thinking(prompt)) return {};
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

Boxes several_boxes(std::string_view text) {
  const std::vector<Box> boxes = outer_boxes(text);
  if (boxes.size() < 2) return {};
  static const Regex joint(
      R"((?x) \A (?&gap) (?: (?: [,;] | and | or ) (?&gap) )++ (?: [a-zA-Z] (?: _\{?\w\}? )? \s*= (?&gap) )? \z
      (?(DEFINE) (?<gap> (?: [\s$~{}*] | \\[][(),;!\ ] | \\q?quad | \\text )*+ )))");
  static const Regex name(R"((?<![\w\\^+*/-])([a-zA-Z](?:_\{?\w\}?)?\s*=)[\s$]*\z)");
  constexpr std::size_t longest_gap = 64;
  Boxes found;
  std::size_t first = boxes.size();
  for (bool joined = true; joined;) {
    const Box& box = boxes[--first];
    const std::size_t previous = first == 0 ? 0 : boxes[first - 1].end;
    const std::size_t start = std::max(previous, box.begin - std::min(box.begin, longest_gap));
    const std::string gap = repair_utf8(text.substr(start, box.begin - start));
    const std::optional<RegexMatch> named = name.search(gap);
    found.listed.push_back(std::string(named ? *named->groups[1] : "").append(box.content));
    joined = first > 0 && start == previous && joint.search(gap);
  }
  std::ranges::reverse(found.listed);
  for (std::size_t i = 0; i < first; ++i) found.earlier.push_back(boxes[i].content);
  return found;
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
