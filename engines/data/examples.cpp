#include "engines/data/examples.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/chat_messages.h"
#include "engines/data/damaged_text.h"
#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row.h"
#include "engines/data/row_checker.h"
#include "engines/data/row_identity.h"
#include "engines/data/stored_examples.h"
#include "engines/support/error.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = Row::Json;

/// A row's content, before any template.
struct ExampleDraft {
  /// The start of `messages`, which is not trained on. Its last message may be continued in `messages`.
  Json prompt = Json::array();
  Json messages = Json::array();
  std::set<std::size_t> unlearnt;  ///< Indices of the assistant messages that are masked out of the loss.
  Json variables = Json::object();
  bool plain = false;  ///< The prompt and the completion are one message each, whose text is used as it is.
  bool continues = false;
  std::string identity;
};

enum class Form : std::uint8_t { completion, chat, text };

bool is_filled(const Row& row, std::string_view key) {
  const Json* value = row.find(key);
  return value != nullptr && !value->is_null();
}

/// Refuses per-token mask columns: they depend on the tokenizer that made them, which Troupe cannot know.
void check_no_token_masks(const Row& row) {
  for (const char* key : {"loss_mask", "completion_mask", "assistant_masks"}) {
    if (!is_filled(row, key)) continue;
    throw InputError(
        fmt::format(R"(the column '{}' cannot be applied; remove it, and give "weight": 0 to each message )"
                    "that is not to be learnt",
                    key));
  }
}

/// A column called `weight` may also hold kilograms, so under that name only 0 is read as a loss weight.
void check_row_weight(const Json& value, std::string_view key) {
  const Json weight =
      value.is_string() ? Json::parse(plain_name(value.get<std::string>()).substr(0, 24), nullptr, false) : value;
  if (!weight.is_number() && !weight.is_boolean()) return;
  const double number = weight.is_boolean() ? static_cast<double>(weight.get<bool>()) : weight.get<double>();
  if (number == 1 || (number != 0 && key == "weight")) return;
  throw InputError(
      fmt::format("the row's '{}' is not 1, but every row is learnt alike; remove the row, or rename the column", key));
}

bool is_said_in(const Json& messages, std::string_view text) {
  return std::ranges::any_of(messages, [&](const Json& entry) {
    return std::ranges::any_of(entry, [&](const Json& field) {
      return field.is_string() && field.get_ref<const std::string&>().find(unpadded(text)) != std::string::npos;
    });
  });
}

/// Alpaca's `input` is the second half of the question, and trainers join the two in different ways.
void check_alpaca_input(const Json& input, const Json& prompt, const std::string& section) {
  if (!input.is_string() || unpadded(input.get_ref<const std::string&>()).empty()) return;
  if (is_said_in(prompt, input.get_ref<const std::string&>())) return;
  throw InputError("the column 'input' would be lost; set " + section +
                   R"(.prompt_template to "{{ instruction }}\n\n{{ input }}", or rename it)");
}

/// A `reasoning_content` column is the reasoning of the last turn.
void add_reasoning(const Json& reasoning, const ExampleDraft& draft, Json& turns) {
  if (!reasoning.is_string() || is_said_in(turns, reasoning.get_ref<const std::string&>())) return;
  Json& last = turns.back();
  if (draft.plain || last["role"] != "assistant" || has_reasoning(last) ||
      last["content"].get_ref<const std::string&>().find("</think>") != std::string::npos) {
    throw InputError("the column 'reasoning_content' would not be learnt; put it in the answer, or rename it");
  }
  last["reasoning_content"] = reasoning;
}

/// LLaMA-Factory's pairs of a question and an answer, as messages. Empty if the column holds anything else.
Json history_messages(const Json& value) try {
  const bool spelt = value.is_string() && value.get_ref<const std::string&>().starts_with('[');
  const Json pairs = spelt ? parse_json(value.get_ref<const std::string&>()) : value;
  Json messages = Json::array();
  if (!pairs.is_array()) return messages;
  for (const Json& pair : pairs) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) return Json::array();
    messages.push_back({{"role", "user"}, {"content", pair[0]}});
    messages.push_back({{"role", "assistant"}, {"content", pair[1]}});
  }
  return messages;
} catch (const InputError&) {
  return Json::array();
}

/// The earlier answers are trained on too, as in LLaMA-Factory, so the prompt becomes one of the turns.
void add_history(const Json& history, ExampleDraft& draft, Json& turns) {
  const auto is_repeated = [&](const Json& entry) {
    const auto& text = entry["content"].get_ref<const std::string&>();
    return is_said_in(draft.prompt, text) || is_said_in(turns, text);
  };
  if (std::ranges::all_of(history, is_repeated)) return;
  const auto is_answer = [](const Json& entry) { return entry["role"] == "assistant"; };
  if (draft.plain || std::ranges::any_of(draft.prompt, is_answer)) {
    throw InputError("the turns in the column 'history' would be lost; put them in the prompt, or rename it");
  }
  turns.insert(turns.cbegin(), draft.prompt.cbegin(), draft.prompt.cend());
  draft.prompt.clear();
  turns.insert(turns.cbegin() + (turns[0]["role"] == "system" ? 1 : 0), history.cbegin(), history.cend());
}

/// Adds the messages that may be trained on. A prompt's final assistant message is continued, as in RL.
void add_turns(ExampleDraft& draft, const Json& turns) {
  draft.messages = draft.prompt;
  Json& messages = draft.messages;
  draft.continues = !messages.empty() && messages.back()["role"] == "assistant" &&
                    !messages.back().contains("tool_calls") && turns[0]["role"] == "assistant";
  Json begun = Json::object();
  if (draft.continues) {
    begun = messages.back();
    messages.erase(messages.size() - 1);
  }
  for (std::size_t index = 0; index < messages.size(); ++index) {
    if (messages[index]["role"] == "assistant") draft.unlearnt.insert(index);
  }
  for (const Json& turn : turns) {
    const std::optional<bool> marked = loss_mark(turn);
    if (turn["role"] != "assistant") {
      // slime's and torchtune's loss marks appear on every message and can only exclude one, so they are exempt.
      if (marked.value_or(false) && !turn.contains("step_loss_mask") && !turn.contains("masked")) {
        throw InputError(
            fmt::format("a message with the role '{}' has a weight or a loss mark of 1, but only the "
                        "assistant's are learnt; remove the mark",
                        turn["role"].get<std::string>()));
      }
    } else if (!marked.value_or(true)) {
      draft.unlearnt.insert(messages.size());
    } else if (says_nothing(turn) && !has_reasoning(turn)) {
      throw InputError("what would be learnt is empty; fill it in or remove the row");
    }
    messages.push_back(turn);
  }
  if (!draft.continues) return;
  Json& continued = messages[draft.prompt.size() - 1];
  continued["content"] = begun["content"].get<std::string>() + continued["content"].get<std::string>();
  for (const auto& [name, value] : begun.items()) continued.emplace(name, Json(value));
}

/// The `<think>` with which the generation prompt ends. Empty if there is none, or if finished turns get it too.
std::string opening_of_thought(const TextCodec& codec, Json variables) {
  const std::string question = "TroupeQuestion";
  const auto opening_in = [&](const std::string& text) {
    return text.substr(std::min(text.find("<think>", text.find(question)), text.size()));
  };
  Json messages = Json::array();
  messages.push_back({{"role", "user"}, {"content", question}});
  std::string opening = opening_in(codec.render_chat(messages, variables));
  if (unpadded(opening) != "<think>") return "";
  messages.push_back({{"role", "assistant"}, {"content", "?</think>?"}});
  variables["add_generation_prompt"] = false;
  return opening_in(codec.render_chat(messages, variables)).empty() ? opening : "";
}

/// Restores the `<think>` that a sampled turn lacks because the generation prompt opened the block.
void reopen_thoughts(ExampleDraft& draft, const TextCodec& codec) {
  for (Json& entry : draft.messages) {
    auto& text = entry["content"].get_ref<std::string&>();
    if (entry["role"] == "assistant" && text.find("</think>") < text.find("<think>")) {
      text.insert(0, opening_of_thought(codec, draft.variables));
    }
  }
}

class ExampleReader {
 public:
  ExampleReader(const DataSettings& settings, std::shared_ptr<const TextCodec> codec)
      : format_(settings, std::move(codec)), used_names_(names_in_use(settings)) {}

  [[nodiscard]] Example read(const Row& row) const { return encode(draft_of(row)); }

  [[nodiscard]] RowInfo check(const Row& row, std::size_t max_tokens) const {
    const ExampleDraft draft = draft_of(row);
    const Example example = encode(draft);
    const std::size_t tokens = example.tokens.size();
    if (tokens > max_tokens) {
      throw InputError(fmt::format("the example has {} tokens, over the limit of {}; shorten it", tokens, max_tokens));
    }
    if (std::ranges::count(example.mask, 1) == 0) {
      throw InputError(
          R"(nothing in it would be learnt; add a message whose role is "assistant", and whose weight is not 0)");
    }
    if (!draft.plain) check_nothing_left_out(format_.codec(), draft.messages, draft.variables, example.text);
    check_latex_commands(example.text);
    check_not_rounded(draft.messages.back()["content"].get_ref<const std::string&>(), "answer");
    bool learns_to_stop = !draft.plain && !format_.codec().end_of_turn_text().empty();
    for (std::size_t i = 0; i < tokens && !learns_to_stop; ++i) {
      learns_to_stop = example.mask[i] != 0 && std::ranges::count(format_.codec().stop_tokens(), example.tokens[i]) > 0;
    }
    RowInfo info{.tokens = tokens, .identity = draft.identity + format_.variables_identity(row)};
    if (!learns_to_stop) {
      info.warnings.emplace_back(
          "no stop token is learnt, so the model will not learn to end its turn; make the chat template end the "
          "assistant's turn with one, inside any generation block");
    }
    return info;
  }

 private:
  /// Keys that the user set decide the form, so that a mistyped one is reported and not passed over.
  [[nodiscard]] Form form_of(const Row& row) const {
    static const DataSettings usual;
    const DataSettings& settings = format_.settings();
    if (settings.messages_key != usual.messages_key) return Form::chat;
    if (settings.completion_key != usual.completion_key || settings.prompt_key != usual.prompt_key ||
        settings.prompt_template) {
      return Form::completion;
    }
    if (is_filled(row, usual.completion_key)) return Form::completion;
    if (is_filled(row, usual.messages_key) || is_filled(row, "conversations")) return Form::chat;
    if (row.find(usual.completion_key) != nullptr) return Form::completion;
    if (row.find("text") != nullptr) return Form::text;
    throw InputError(
        fmt::format("no 'messages', 'completion' or 'text'; fill one in, or set {0}.messages_key or "
                    "{0}.completion_key to one of the row's keys: {1}",
                    settings.section, row.key_list()));
  }

  /// Applies the columns with which other trainers change what is learnt, unless the settings give them a meaning.
  void apply_columns(const Row& row, ExampleDraft& draft, Json& turns) const {
    for (const auto& [key, value] : row.fields().get_ref<const Json::object_t&>()) {
      const std::string name = plain_name(key);
      if (used_names_.contains(name)) continue;
      if (name == "weight" || name == "sample_weight" || name == "loss_weight") check_row_weight(value, name);
      if (name == "reasoning_content") add_reasoning(value, draft, turns);
      if (name == "input" && used_names_.contains("instruction"))
        check_alpaca_input(value, draft.prompt, format_.settings().section);
      if (name != "history") continue;
      const Json history = history_messages(value);
      if (!draft.plain) check_not_templated(format_.codec(), history);
      add_history(history, draft, turns);
    }
  }

  [[nodiscard]] ExampleDraft draft_of(const Row& row) const {
    const DataSettings& settings = format_.settings();
    const Form form = form_of(row);
    ExampleDraft draft;
    draft.variables = format_.variables(row);
    draft.plain = !settings.chat_template || form == Form::text;
    check_no_token_masks(row);
    Json turns = Json::array();
    if (form == Form::completion) {
      const Json& given = row.require(settings.completion_key, settings.section + ".completion_key");
      const Json completion = given.is_number() ? Json(row.text_of(settings.completion_key)) : given;
      const Json prompt = format_.given_prompt(row);
      draft.prompt = format_.messages(prompt, "user", "prompt", row);
      format_.add_system_prompt(draft.prompt, row);
      if (draft.plain) format_.check_plain_prompt(draft.prompt[0]["content"].get_ref<const std::string&>(), row);
      turns = format_.messages(completion, "assistant", "completion", row);
      draft.identity = messages_identity(prompt, "user", settings, /*with_system_prompt=*/true) +
                       messages_identity(completion, "assistant", settings, /*with_system_prompt=*/false);
    } else if (form == Form::chat) {
      const bool share_gpt = settings.messages_key == "messages" && !is_filled(row, "messages");
      const Json& chat =
          row.require(share_gpt ? "conversations" : settings.messages_key, settings.section + ".messages_key");
      turns = format_.messages(chat, "user", "chat", row);
      format_.add_system_prompt(turns, row);
      draft.identity = "[]" + messages_identity(chat, "user", settings, /*with_system_prompt=*/true);
    } else {
      turns.push_back({{"role", "assistant"}, {"content", row.text_of("text")}});
      check_only_text(row, turns);
      draft.identity = "[]" + turns.dump();
    }
    apply_columns(row, draft, turns);
    add_turns(draft, turns);
    if (!draft.plain) reopen_thoughts(draft, format_.codec());
    return draft;
  }

  [[nodiscard]] Example encode(const ExampleDraft& draft) const {
    const TextCodec& codec = format_.codec();
    Example example;
    EncodedText prompt;
    if (draft.plain) {
      if (!draft.prompt.empty()) {
        prompt.text = draft.prompt[0]["content"].get<std::string>();
        prompt.tokens = format_.encode_plain(prompt.text);
      }
      example.text = prompt.text + draft.messages.back()["content"].get_ref<const std::string&>();
      if (!example.text.ends_with(codec.end_of_text())) example.text += codec.end_of_text();
      example.tokens = format_.encode_plain(example.text);
      example.mask.assign(example.tokens.size(), draft.unlearnt.empty() ? 1 : 0);
    } else {
      if (!draft.prompt.empty() && (draft.continues || draft.prompt.back()["role"] != "assistant")) {
        prompt = codec.encode_prompt(draft.prompt, draft.variables);
      }
      MaskedChat chat = codec.encode_chat(draft.messages, draft.variables, draft.unlearnt);
      if (draft.continues && !chat.text.starts_with(prompt.text)) {
        throw InputError(
            "the chat template prints the prompt's final assistant message differently once it is "
            "continued; move it into the completion");
      }
      example = {.text = std::move(chat.text), .tokens = std::move(chat.tokens), .mask = std::move(chat.mask)};
    }
    // Tokens may merge across the prompt's end, so the completion starts where the two differ.
    const auto shared = std::ranges::mismatch(prompt.tokens, example.tokens).in1 - prompt.tokens.begin();
    std::fill_n(example.mask.begin(), shared, 0);
    if (!example.mask.empty()) example.mask.front() = 0;
    return example;
  }

  PromptFormat format_;
  std::set<std::string> used_names_;
};

}  // namespace

LoadedExamples load_examples(const DataSource& source, const DataSettings& settings,
                             std::shared_ptr<const TextCodec> codec, std::size_t max_tokens) {
  DataSettings reading = settings;
  reading.label_key = settings.completion_key;  // So a built-in task's label is its completion.
  return store_examples(source, reading, ExampleReader(settings, std::move(codec)), max_tokens);
}

}  // namespace troupe
