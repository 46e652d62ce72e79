#include "engines/text/assistant_turns.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string_view>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/tokenizer/tokenizer.h"
#include "engines/text/unicode/utf8.h"
#include "engines/text/verbatim.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::size_t shared_size(std::string_view first, std::string_view second) {
  return static_cast<std::size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
}

/// How much of `text` a generation prompt supplies. One that opens a thinking block may match only in part, and then
/// counts up to its last whole tag or line.
std::size_t prompted_size(std::string_view prompt, std::string_view text) {
  const std::size_t shared = shared_size(prompt, text);
  return shared == prompt.size() ? shared : prompt.substr(0, shared).find_last_of(">]\n") + 1;
}

Json short_message(const char* role) {
  return {{"role", role}, {"content", "?"}};
}

/// A message's reasoning, from a field of its own or from the think block in its text.
std::string_view thought_of(const Json& message) {
  const auto text_at = [&](const char* key) {
    const auto field = message.find(key);
    return field != message.end() && field->is_string() ? std::string_view(field->get_ref<const std::string&>()) : "";
  };
  for (const char* key : reasoning_keys) {
    if (const std::string_view thought = jinja::strip(text_at(key)); !thought.empty()) return thought;
  }
  constexpr std::string_view opening = "<think>";
  const std::string_view content = text_at("content");
  const std::size_t end = content.find("</think>");
  if (end == std::string_view::npos) return {};
  const std::size_t opened = content.rfind(opening, end);
  const std::size_t begin = opened == std::string_view::npos ? 0 : opened + opening.size();
  return jinja::strip(content.substr(begin, end - begin));
}

class TurnFinder {
 public:
  TurnFinder(const ChatTemplate& chat_template, const Json& messages, Json variables,
             const std::set<std::size_t>& unlearnt)
      : template_(chat_template), messages_(messages), variables_(std::move(variables)), unlearnt_(unlearnt) {}

  TracedChat render(const Json& messages, bool generation_prompt) {
    variables_["add_generation_prompt"] = generation_prompt;
    return template_.trace(messages, variables_);
  }

  /// Qwen3's template drops the thinking of all turns but the last. Training on a turn without it would teach the model
  /// to answer without thinking, so each turn is rendered as it would be if it came last.
  TracedChat render_whole() {
    TracedChat chat = render_keeping_last_thought(messages_);
    for (std::size_t index = 0; index < messages_.size(); ++index) {
      if (!is_learnt(index) || keeps_thought(chat, index)) continue;
      reprint_as_last(chat, index);
      if (keeps_thought(chat, index)) continue;
      throw InputError(
          "the chat template leaves out the reasoning of an assistant's message; put reasoning_content in the "
          "message's content, between <think> and </think>, or choose a model whose template prints it");
    }
    return chat;
  }

  /// The template's `generation` blocks, except those of messages that are not trained on.
  [[nodiscard]] std::vector<TextSpan> generated_spans(const TracedChat& whole) const {
    if (unlearnt_.empty()) return whole.generated;
    std::vector<std::size_t> turns;
    for (std::size_t index = 0; index < messages_.size(); ++index) {
      if (is_assistant(index)) turns.push_back(index);
    }
    std::vector<TextSpan> spans;
    for (std::size_t block = 0; block < whole.generated.size(); ++block) {
      const TextSpan span = whole.generated[block];
      const auto turn = std::ranges::find_if(whole.messages, [&](const TextSpan& message) {
        return message.begin <= span.begin && span.begin < message.end;
      });
      if (turn == whole.messages.end() && turns.size() != whole.generated.size()) {
        throw InputError("the chat template does not show which generation block is whose; give each turn one block");
      }
      const auto placed = static_cast<std::size_t>(turn - whole.messages.begin());
      if (!unlearnt_.contains(turn == whole.messages.end() ? turns[block] : placed)) spans.push_back(span);
    }
    return spans;
  }

  std::vector<TextSpan> assistant_spans(const TracedChat& whole) {
    const std::string header = generation_prompt();
    std::vector<TextSpan> spans;
    for (std::size_t index = 0; index < messages_.size(); ++index) {
      if (!is_learnt(index)) continue;
      TextSpan span = whole.messages[index];
      if (span.begin == span.end) {
        span = span_by_prefixes(whole.text, index);
      } else {
        span.begin += prompted_size(header, std::string_view(whole.text).substr(span.begin, span.end - span.begin));
      }
      spans.push_back(span);
    }
    return spans;
  }

  /// What the template would print after `whole` for one more message. Empty if that is not clear.
  std::string continuation(const std::string& whole) {
    Json longer = messages_;
    longer.push_back(short_message(messages_.back().value("tool_calls", Json()).empty() ? "user" : "tool"));
    try {
      const TracedChat chat = render(longer, false);
      if (chat.text.starts_with(whole)) return chat.text.substr(whole.size());
      const TextSpan last = chat.messages.back();
      return chat.text.substr(last.begin, last.end - last.begin);
    } catch (const InputError&) {
      return {};  // The template allows no such message.
    }
  }

 private:
  [[nodiscard]] bool is_assistant(std::size_t index) const {
    return messages_[index].value("role", Json()) == "assistant";
  }

  [[nodiscard]] bool is_learnt(std::size_t index) const { return is_assistant(index) && !unlearnt_.contains(index); }

  [[nodiscard]] bool keeps_thought(const TracedChat& chat, std::size_t index) const {
    const auto [begin, end] = chat.messages[index];
    const std::string_view printed =
        std::string_view(chat.text).substr(begin, begin == end ? chat.text.size() : end - begin);
    return printed.find(thought_of(messages_[index])) != std::string_view::npos;
  }

  /// DeepSeek-R1's template cuts every turn at `</think>`, so the last turn's tag is disguised during rendering.
  TracedChat render_keeping_last_thought(const Json& messages) {
    constexpr std::string_view tag = "</think>";
    constexpr std::string_view disguise = "</t\x1f\x1f\x1fk>";
    TracedChat chat = render(messages, false);
    const Json content = messages.back().value("content", Json());
    if (messages.back().value("role", Json()) != "assistant" || !content.is_string()) return chat;
    const auto& text = content.get_ref<const std::string&>();
    if (text.find(tag) == std::string::npos || chat.text.find(tag, chat.messages.back().begin) != std::string::npos)
      return chat;
    Json disguised = messages;
    disguised.back()["content"] = replace_all(text, tag, disguise);
    chat = render(disguised, false);
    chat.text = replace_all(chat.text, disguise, tag);
    return chat;
  }

  void reprint_as_last(TracedChat& chat, std::size_t index) {
    const TracedChat through = render_keeping_last_thought(
        Json(messages_.begin(), messages_.begin() + static_cast<std::ptrdiff_t>(index) + 1));
    const TextSpan old = chat.messages[index];
    const TextSpan fresh = through.messages[index];
    if (old.begin == old.end || fresh.begin == fresh.end) return;
    chat.text.replace(old.begin, old.end - old.begin, through.text, fresh.begin, fresh.end - fresh.begin);
    const std::size_t end = old.begin + (fresh.end - fresh.begin);
    std::erase_if(chat.generated,
                  [&](const TextSpan& span) { return old.begin <= span.begin && span.begin < old.end; });
    for (std::vector<TextSpan>* spans : {&chat.messages, &chat.generated}) {
      for (TextSpan& span : *spans) {
        if (span.begin >= old.end) span = {span.begin - old.end + end, span.end - old.end + end};
      }
    }
    for (const TextSpan& span : through.generated) {
      if (span.begin < fresh.begin || span.begin >= fresh.end) continue;
      chat.generated.push_back({span.begin - fresh.begin + old.begin, span.end - fresh.begin + old.begin});
    }
    std::ranges::sort(chat.generated, {}, &TextSpan::begin);
    chat.messages[index].end = end;
  }

  std::string generation_prompt() {
    const Json question = Json::array({short_message("user")});
    const TracedChat closed = render(question, false);
    const std::string open = render(question, true).text;
    const std::size_t shared = shared_size(closed.text, open);
    // Some templates end a closed chat with a token that starts as the generation prompt does.
    return open.substr(closed.messages[0].end > 0 ? std::min(shared, closed.messages[0].end) : shared);
  }

  /// For a template that does not loop over the messages themselves.
  TextSpan span_by_prefixes(const std::string& whole, std::size_t index) {
    const auto at = messages_.begin() + static_cast<std::ptrdiff_t>(index);
    const std::string through = render(Json(messages_.begin(), at + 1), false).text;
    if (index == 0 || !whole.starts_with(through)) {
      throw InputError("the chat template does not show where message " + std::to_string(index + 1) +
                       " lies; put {% generation %} and {% endgeneration %} around the assistant's text in it");
    }
    return {prompted_size(render(Json(messages_.begin(), at), true).text, through), through.size()};
  }

  const ChatTemplate& template_;
  const Json& messages_;
  Json variables_;
  const std::set<std::size_t>& unlearnt_;
};

}  // namespace

MaskedChat mask_assistant_turns(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                const std::vector<Token>& stop_tokens, const Json& messages, Json variables,
                                const std::set<std::size_t>& unlearnt) {
  TurnFinder finder(chat_template, messages, std::move(variables), unlearnt);
  const TracedChat whole = finder.render_whole();
  const bool marked = !whole.generated.empty();
  std::vector<TextSpan> spans = marked ? finder.generated_spans(whole) : finder.assistant_spans(whole);
  UnmarkedText unmarked = remove_verbatim_marks(whole.text, spans);
  MaskedChat chat{.text = std::move(unmarked.text)};
  chat.tokens = tokenizer.encode_spans(chat.text, spans, unmarked.verbatim, chat.mask);
  if (marked) return chat;

  // GLM's turns have no end token: the model stops by opening the next turn.
  const auto is_stop = [&](Token token) { return std::ranges::find(stop_tokens, token) != stop_tokens.end(); };
  bool needs_stop = false;
  bool has_stop = false;
  for (std::size_t index = 0; index < chat.tokens.size(); ++index) {
    const bool in_turn = chat.mask[index] != 0;
    if (!in_turn && needs_stop && is_stop(chat.tokens[index])) chat.mask[index] = 1;
    has_stop = in_turn && (has_stop || is_stop(chat.tokens[index]));
    needs_stop = in_turn && !has_stop;
  }
  if (needs_stop) {
    const std::vector<Token> next = tokenizer.encode(finder.continuation(whole.text), false);
    if (!next.empty() && is_stop(next.front())) {
      chat.text += tokenizer.added_content(next.front());
      chat.tokens.push_back(next.front());
      chat.mask.push_back(1);
    }
  }
  return chat;
}

}  // namespace troupe
