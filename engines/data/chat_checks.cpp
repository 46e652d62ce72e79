#include "engines/data/chat_checks.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>
#include <vector>

#include "engines/data/chat_messages.h"
#include "engines/data/key_names.h"
#include "engines/data/row.h"
#include "engines/support/error.h"
#include "engines/text/chat_template.h"
#include "engines/text/jinja/limit_error.h"
#include "engines/text/jinja/strings.h"
#include "engines/text/text_codec.h"
#include "engines/text/unicode/regex.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string_view content_of(const Json& entry) {
  return entry["content"].is_string() ? entry["content"].get_ref<const std::string&>() : std::string_view();
}

bool holds_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool any_message_holds(const Json& messages, std::string_view part) {
  return std::ranges::any_of(messages, [&](const Json& entry) { return holds_part(content_of(entry), part); });
}

/// A column called `image` may name a container image, so a plain string must look like an image, a video or audio.
bool holds_media(const Json& value) {
  static const Regex address(
      R"((?i)^data:|^https?:|^/9j/|^ivbor|\.(png|jpe?g|gif|webp|bmp|tiff?|svg|mp[34]|avi|mov|mkv|webm|wav|flac|ogg)$)");
  if (value.is_structured()) return !value.empty();
  if (!value.is_string()) return false;
  const std::string_view text = unpadded(value.get_ref<const std::string&>());
  return text.starts_with('[') || text.starts_with('{') ? text.size() > 2 : address.search(text).has_value();
}

/// The form in which the `datasets` library stores a file.
bool holds_file(const Json& value) {
  if (value.is_array()) return std::ranges::any_of(value, holds_file);
  return value.contains("bytes") && !value["bytes"].is_number();
}

/// Whether this column holds media that the model would miss. Trainers read media from a few column names. Under
/// another name, such as `img`, a URL may be meant for the reward, so it counts only if the text has a placeholder.
bool loses_media(std::string_view name, std::string_view kind, const Json& value, const Json& messages) {
  constexpr auto endings = std::to_array<std::string_view>({"", "s", "_url", "_urls", "_path", "_paths", "_1"});
  const bool has_place = any_message_holds(messages, fmt::format("<{}>", kind));
  if (name.starts_with(kind) && std::ranges::count(endings, name.substr(kind.size())) > 0) {
    return has_place || holds_media(value);
  }
  const bool printed = value.is_string() && any_message_holds(messages, value.get_ref<const std::string&>());
  return holds_file(value) || (has_place && !printed && holds_media(value));
}

void check_media_fields(const Json& fields, const Json& messages) {
  for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
    const std::string name = plain_name(key);
    const std::string_view kind = media_kind(name);
    if (kind.empty()) continue;
    if (loses_media(name, kind, value, messages)) {
      throw InputError(
          fmt::format("'{}' holds {} data, and only text can be trained on; remove the row, or that key "
                      "if the text is enough",
                      key, kind));
    }
    if (name.starts_with("multi_modal") && value.is_object()) check_media_fields(value, messages);
  }
}

/// Nullopt if the template refuses the chat, which shows that the template does read the fields that were changed.
std::optional<std::string> try_to_render(const TextCodec& codec, const Json& messages, Json variables) try {
  variables["add_generation_prompt"] = messages.back()["role"] != "assistant";
  return codec.render_chat(messages, variables);
} catch (const jinja::LimitError&) {
  throw;
} catch (const InputError&) {
  return std::nullopt;
}

void check_tools_printed(const TextCodec& codec, const Json& messages, const Json& variables,
                         std::string_view rendered) {
  const auto tools = variables.find("tools");
  if (tools == variables.end() || !tools->is_array() || tools->empty()) return;
  if (const Json& first = tools->front(); first.contains("function") && has_text(first["function"], "name")) {
    const std::string quoted = first["function"]["name"].dump();
    if (holds_part(rendered, quoted) && !any_message_holds(messages, quoted)) return;
  }
  Json without = variables;
  without.erase("tools");
  const std::optional<std::string> bare = try_to_render(codec, messages, std::move(without));
  if (bare && bare == try_to_render(codec, messages, variables)) {
    throw InputError(
        "the chat template leaves out the row's tools; choose a model whose template prints them, or, if "
        "the messages describe them already, set data.tools_key: unused");
  }
}

/// Only a cheap first test: a template may escape or truncate a text, and a short text may be found by chance.
bool may_be_left_out(const Json& entry, std::string_view rendered) {
  constexpr std::size_t telling_size = 20;
  const std::string_view text = unpadded(content_of(entry));
  const bool is_turn = entry["role"] == "user" || entry["role"] == "assistant";
  return entry.contains("tool_calls") || (!is_turn && text.size() < telling_size) || !holds_part(rendered, text);
}

/// Renders the chat with a unique word in place of each text and each call's name, and checks that every word appears.
void check_with_stand_ins(const TextCodec& codec, Json messages, const Json& variables) {
  std::vector<std::pair<std::string, std::string>> complaints;
  const auto stand_in = [&](Json& text, std::string complaint) {
    text = complaints.emplace_back(fmt::format("Troupe{}Field", complaints.size()), std::move(complaint)).first;
  };
  for (Json& entry : messages) {
    const bool calls = entry.contains("tool_calls");
    for (std::size_t index = 0; calls && index < entry["tool_calls"].size(); ++index) {
      stand_in(entry["tool_calls"][index]["function"]["name"],
               "a message's tool_calls (in ShareGPT, a function_call turn); choose a model whose template prints them");
    }
    if (unpadded(content_of(entry)).empty()) continue;
    stand_in(entry["content"],
             calls ? "the text beside a message's tool_calls; remove it, or choose a model whose template prints it"
                   : fmt::format("a message with the role '{}'; give it a role and a place that the template knows",
                                 entry["role"].get<std::string>()));
  }
  const std::optional<std::string> text = try_to_render(codec, messages, variables);
  for (const auto& [word, complaint] : complaints) {
    if (text && !holds_part(*text, word)) throw InputError("the chat template leaves out " + complaint);
  }
}

/// Normalises to lower case, with one spelling of `\frac` and no thousands separators.
std::string comparable(std::string_view text) {
  static const Regex ignored(R"((?<=\d)(?:,|\{,\}|\\,|,\\!)(?=\d{3}(?!\d))|(?<=\\)[dt](?=frac))");
  return ignored.replace(jinja::lower(text), [](const RegexMatch& /*match*/) { return ""; });
}

/// The content of the last closed `\boxed{}` or pair of answer tags. Empty if there is none.
std::string_view enclosed_answer(std::string_view text) {
  std::string_view answer;
  std::size_t begin = 0;
  std::size_t depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{' && depth > 0) {
      ++depth;
    } else if (text[at] == '{' && (text.substr(0, at).ends_with("\\boxed") || text.substr(0, at).ends_with("\\fbox"))) {
      begin = at + 1;
      depth = 1;
    } else if (text[at] == '}' && depth > 0) {
      if (--depth == 0) answer = text.substr(begin, at - begin);
    }
  }
  constexpr std::string_view tag = "<answer>";
  const std::size_t end = text.rfind("</answer>");
  const std::size_t start = text.rfind(tag, end);
  if (!answer.empty() || end == std::string_view::npos || start == std::string_view::npos) return answer;
  return text.substr(start + tag.size(), end - start - tag.size());
}

/// The label without the working around a marked answer, the dollar signs of a formula, or a trailing `.0`.
std::string bare_answer(std::string_view label) {
  if (const std::string_view enclosed = enclosed_answer(label); !enclosed.empty()) label = enclosed;
  if (const std::size_t mark = label.rfind("####"); mark != std::string_view::npos) label.remove_prefix(mark + 4);
  label = unpadded(label);
  if (label.size() > 2 && label.starts_with('$') && label.ends_with('$')) label = label.substr(1, label.size() - 2);
  if (label.ends_with(".0")) label.remove_suffix(2);
  return comparable(label);
}

bool is_letter_or_digit(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0;
}

/// A box with only dots in it describes the format, and words after `####` are a Markdown heading.
bool holds_marked_answer(std::string_view text) {
  static const Regex final_number(R"(####\h*[-+$\\]*[\d.,/]*\d%?\h*(\r?\n|$))");
  const std::string_view enclosed = unpadded(enclosed_answer(text));
  return (std::ranges::any_of(enclosed, is_letter_or_digit) && enclosed != "answer") ||
         final_number.search(text).has_value();
}

/// Whether a match is part of a longer word or number. `edge` is its outermost byte, and the others lie beyond that.
bool runs_on(char edge, char next, char after_next) {
  const auto is_digit = [](char byte) { return byte >= '0' && byte <= '9'; };
  return (is_letter_or_digit(edge) && is_letter_or_digit(next)) ||
         (is_digit(edge) && (next == '.' || next == ',') && is_digit(after_next));
}

/// Calls `counts` with what precedes and follows each whole `word` in `text`, until it returns true.
bool any_whole_match(std::string_view text, std::string_view word, const auto& counts) {
  const auto at = [&](std::size_t index) { return index < text.size() ? text[index] : ' '; };
  for (std::size_t begin = text.find(word); begin != std::string_view::npos; begin = text.find(word, begin + 1)) {
    const std::size_t end = begin + word.size();
    if (runs_on(word.front(), at(begin - 1), at(begin - 2)) || runs_on(word.back(), at(end), at(end + 1))) continue;
    if (counts(text.substr(0, begin), text.substr(end))) return true;
  }
  return false;
}

}  // namespace

void check_only_text(const Row& row, const Json& messages) {
  check_media_fields(row.fields(), messages);
  for (const Json& entry : messages) {
    if (entry["content"].is_array()) {
      throw InputError("a message has a part that is not text, such as an image; only text can be trained on");
    }
    if (entry.size() > 2) check_media_fields(entry, messages);
  }
}

void check_not_templated(const TextCodec& codec, const Json& messages) {
  for (const Json& entry : messages) {
    if (entry["role"] == "tool" || entry["role"] == "ipython") continue;
    for (const std::string& marker : codec.turn_markers()) {
      if (!holds_part(content_of(entry), marker)) continue;
      throw InputError(
          fmt::format("the text already holds the chat template's {}; remove it, or set "
                      "data.chat_template: false to use a templated text as it is",
                      marker));
    }
  }
}

void check_messages_printed(const TextCodec& codec, const Json& messages, const Json& variables,
                            std::string_view rendered) {
  if (std::ranges::any_of(messages, [&](const Json& entry) { return may_be_left_out(entry, rendered); })) {
    check_with_stand_ins(codec, messages, variables);
  }
}

void check_nothing_left_out(const TextCodec& codec, const Json& messages, const Json& variables,
                            std::string_view rendered) {
  check_messages_printed(codec, messages, variables, rendered);
  check_tools_printed(codec, messages, variables, rendered);
  // Templates drop the reasoning of earlier turns on purpose, as they do at inference.
  for (const char* key : reasoning_keys) {
    if (messages.back()["role"] != "assistant" || !has_text(messages.back(), key)) continue;
    if (holds_part(rendered, unpadded(messages.back()[key].get_ref<const std::string&>()))) continue;
    throw InputError(fmt::format("the chat template leaves out the last message's {}; put it in the content", key));
  }
}

void check_prefill(const Json& messages, std::string_view label) {
  const Json& last = messages.back();
  if (last["role"] != "assistant") return;
  const std::string answer = bare_answer(label);
  if (answer.empty()) return;
  const auto anywhere = [](std::string_view /*before*/, std::string_view /*after*/) { return true; };
  const bool in_question = std::any_of(messages.begin(), std::prev(messages.end()), [&](const Json& entry) {
    return any_whole_match(comparable(content_of(entry)), answer, anywhere);
  });
  // A prefill may number a step, or repeat a choice or a figure from the question, without giving it as the answer.
  const auto gives_away = [&](std::string_view before, std::string_view after) {
    static const Regex announced(R"((answer\W*(is\W*)?|boxed\W*|####\s*|=\s*)$)");
    if (announced.search(before).has_value()) return true;
    const bool ends = std::ranges::none_of(after, is_letter_or_digit);
    const bool numbers_step =
        before.ends_with("step ") || (answer == "1" && before.ends_with('\n') && after.starts_with(". "));
    return !numbers_step && (ends || !in_question);
  };
  const std::string prefill = comparable(content_of(last));
  if (holds_marked_answer(prefill) || any_whole_match(prefill, answer, gives_away)) {
    throw InputError(
        "the prompt ends with an assistant message that gives away the label; the model continues such a "
        "message, so remove it");
  }
}

}  // namespace troupe
