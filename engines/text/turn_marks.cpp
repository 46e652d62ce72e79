#include "engines/text/turn_marks.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <string_view>

#include "engines/support/error.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/tokenizer/tokenizer.h"
#include "engines/text/unicode/regex.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view question_word = "TroupeQuestion";
constexpr std::string_view answer_word = "TroupeAnswer";
constexpr std::string_view next_word = "TroupeNext";

/// From the end of `first` up to `second`, or to the end of the text.
std::string_view text_between(std::string_view text, std::string_view first, std::string_view second = next_word) {
  const std::size_t begin = text.find(first);
  if (begin == std::string_view::npos) return {};
  text.remove_prefix(begin + first.size());
  return text.substr(0, text.find(second));
}

std::vector<Token> control_tokens_in(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<Token> tokens = tokenizer.encode(text, false);
  std::erase_if(tokens, [&](Token token) { return !tokenizer.is_control(token); });
  return tokens;
}

/// `closing` follows the assistant's text at the end of a chat, and `leading_on` when the user speaks again.
std::optional<Token> end_of_turn(std::string_view closing, std::string_view leading_on, const Tokenizer& tokenizer,
                                 const std::vector<Token>& stop_tokens) {
  const std::vector<Token> last = control_tokens_in(closing, tokenizer);
  const std::vector<Token> inner = control_tokens_in(leading_on, tokenizer);
  // Phi-3 closes a whole chat with a token that no turn has. In GLM, a turn ends only with the start of the next.
  std::vector<Token> ending(last.begin(), std::ranges::mismatch(last, inner).in1);
  if (ending.empty()) ending = last.empty() ? inner : last;
  if (ending.empty() || std::ranges::find_first_of(ending, stop_tokens) != ending.end()) return std::nullopt;
  return ending.front();
}

/// A model whose tokenizer is older than its template spells `<|im_end|>` in several ordinary tokens.
std::string end_tag(std::string_view closing, const Tokenizer& tokenizer, const std::vector<Token>& stop_tokens) {
  static const Regex tag(R"(^\s*(<[^<>\s]+>|\[[^\[\]\s]+\]))");
  const std::optional<RegexMatch> match = tag.search(closing);
  const std::vector<Token> tokens = tokenizer.encode(closing, false);
  const bool has_token =
      !control_tokens_in(closing, tokenizer).empty() || std::ranges::find_first_of(tokens, stop_tokens) != tokens.end();
  return match && !has_token ? std::string(*match->groups[1]) : "";
}

std::vector<std::string> markers_in(const std::string& text, const Tokenizer& tokenizer) {
  static const Regex tag(R"(<\|[^<>\s]+\|>|\[/?INST\])");
  std::set<std::string> markers;
  for (const Token token : control_tokens_in(text, tokenizer)) markers.emplace(tokenizer.added_content(token));
  tag.for_each_match(text, [&](const RegexMatch& match) { markers.emplace(*match.groups[0]); });
  // Prompts may legitimately mention the thinking tags, which some templates print in every turn.
  std::erase_if(markers, [](const std::string& marker) {
    return jinja::lower(marker).find("think") != std::string::npos || marker.find_first_of("<[") == std::string::npos;
  });
  return {markers.begin(), markers.end()};
}

}  // namespace

TurnMarks find_turn_marks(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                          const std::vector<Token>& stop_tokens) try {
  const Json closed{{"add_generation_prompt", false}};
  Json messages = Json::array();
  const auto render_with = [&](const char* role, std::string_view content) {
    messages.push_back({{"role", role}, {"content", content}});
    return chat_template.render(messages, closed);
  };
  messages.push_back({{"role", "user"}, {"content", question_word}});
  const std::string answered = render_with("assistant", answer_word);
  const std::string longer = render_with("user", next_word);
  const std::string_view leading_on = text_between(longer, answer_word);
  return {.end = end_of_turn(text_between(answered, answer_word), leading_on, tokenizer, stop_tokens),
          .end_text = end_tag(text_between(answered, answer_word), tokenizer, stop_tokens),
          .markers =
              markers_in(std::string(text_between(longer, question_word, answer_word)).append(leading_on), tokenizer)};
} catch (const InputError&) {
  return {};  // The error is reported when a real chat is rendered, which a run on plain prompts never does.
}

}  // namespace troupe
