#include "engines/data/examples.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/key_names.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row.h"
#include "engines/data/row_checker.h"
#include "engines/data/row_warnings.h"
#include "engines/support/error.h"
#include "engines/text/text_codec.h"

namespace troupe {
namespace {

using Json = Row::Json;

/// A row's content, before any template.
struct Lesson {
  Json prompt = Json::array();  ///< Messages of which nothing is learnt.
  Json rest = Json::array();
  Json variables = Json::object();
  bool plain = false;  ///< Each side is at most one message, whose text is used as it is.
};

enum class Form : std::uint8_t { completion, chat, text };

bool is_filled(const Row& row, std::string_view key) {
  const Json* value = row.find(key);
  return value != nullptr && !value->is_null();
}

bool loses_reasoning(const Json& message, std::string_view text) {
  const Json reasoning = message.value("reasoning_content", Json());
  return reasoning.is_string() &&
         text.find(unpadded(reasoning.get_ref<const std::string&>())) == std::string_view::npos;
}

/// Clears as many turns from the start of `mask` as `prompt_mask` has. A template may print a prompt's turns
/// differently once more follow, and then their places cannot be compared.
void unmask_turns(std::vector<std::uint8_t>& mask, const std::vector<std::uint8_t>& prompt_mask) {
  auto end = mask.begin();
  for (std::size_t i = 0; i < prompt_mask.size(); ++i) {
    if (prompt_mask[i] == 0 || (i > 0 && prompt_mask[i - 1] != 0)) continue;
    end = std::find(std::find(end, mask.end(), 1), mask.end(), 0);
  }
  std::fill(mask.begin(), end, 0);
}

class ExampleReader {
 public:
  ExampleReader(const DataSettings& settings, std::shared_ptr<const TextCodec> codec)
      : format_(settings, std::move(codec)) {}

  [[nodiscard]] Example read(const Row& row) const { return encode(lesson_of(row)); }

  [[nodiscard]] RowFindings check(const Row& row, std::size_t max_tokens) const {
    const Lesson lesson = lesson_of(row);
    const Example example = encode(lesson);
    const std::size_t tokens = example.tokens.size();
    if (tokens > max_tokens) {
      throw InputError(fmt::format("the example has {} tokens, over the limit of {}; shorten it", tokens, max_tokens));
    }
    if (std::ranges::count(example.mask, 1) == 0) {
      throw InputError(R"(nothing in it would be learnt; add a message whose role is "assistant")");
    }
    bool learns_to_stop = false;
    for (std::size_t i = 0; i < tokens && !learns_to_stop; ++i) {
      learns_to_stop = example.mask[i] != 0 && std::ranges::count(format_.codec().stop_tokens(), example.tokens[i]) > 0;
    }
    RowFindings findings{.tokens = tokens,
                         .identity = lesson.prompt.dump() + lesson.rest.dump() + lesson.variables.dump(),
                         .warnings = example_warnings(example.text, learns_to_stop)};
    if (loses_reasoning(lesson.rest.back(), example.text)) {
      findings.warnings.emplace_back(
          "the chat template does not print reasoning_content, so it is not learnt; put it in the message's content, "
          "between <think> and </think>");
    }
    return findings;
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
        "no 'messages', 'completion' or 'text'; fill one in, or set data.messages_key or data.completion_key to one of "
        "the row's keys: " +
        row.key_list());
  }

  [[nodiscard]] Lesson lesson_of(const Row& row) const {
    const DataSettings& settings = format_.settings();
    const Form form = form_of(row);
    Lesson lesson;
    lesson.variables = format_.variables(row);
    lesson.plain = !settings.chat_template || form == Form::text;
    if (form == Form::completion) {
      const Json& completion = row.require(settings.completion_key, "data.completion_key");
      lesson.prompt = format_.prompt(row);
      lesson.rest = format_.messages(completion.is_number() ? Json(row.text_of(settings.completion_key)) : completion,
                                     "assistant", "completion");
    } else if (form == Form::chat) {
      const bool share_gpt = settings.messages_key == "messages" && !is_filled(row, "messages");
      lesson.rest = format_.messages(
          row.require(share_gpt ? "conversations" : settings.messages_key, "data.messages_key"), "user", "chat");
      format_.add_system_prompt(lesson.rest);
    } else {
      lesson.rest[0] = {{"role", "assistant"}, {"content", row.text_of("text")}};
    }
    for (const Json& entry : lesson.rest) {
      if (entry["role"] == "assistant" && says_nothing(entry) && !entry.contains("reasoning_content")) {
        throw InputError("what would be learnt is empty; fill it in or remove the row");
      }
    }
    return lesson;
  }

  [[nodiscard]] Example encode(const Lesson& lesson) const {
    Example example;
    std::vector<Token> prompt;
    if (lesson.plain) {
      if (!lesson.prompt.empty()) {
        example.text = lesson.prompt[0]["content"].get<std::string>();
        prompt = encode_plain(format_.codec(), example.text);
      }
      example.text += lesson.rest[0]["content"].get_ref<const std::string&>();
      if (!example.text.ends_with(format_.codec().end_of_text())) example.text += format_.codec().end_of_text();
      example.tokens = encode_plain(format_.codec(), example.text);
      example.mask.assign(example.tokens.size(), 1);
    } else {
      if (!lesson.prompt.empty())
        prompt = format_.codec().encode(format_.codec().render_chat(lesson.prompt, lesson.variables), false);
      Json whole = lesson.prompt;
      whole.insert(whole.end(), lesson.rest.begin(), lesson.rest.end());
      MaskedChat chat = format_.codec().encode_chat(whole, lesson.variables);
      check_roles(whole, chat.text);
      example = {.text = std::move(chat.text), .tokens = std::move(chat.tokens), .mask = std::move(chat.mask)};
    }
    // Tokens may merge across the prompt's end, so the completion starts where the two differ.
    const auto shared = std::ranges::mismatch(prompt, example.tokens).in1 - prompt.begin();
    if (!lesson.plain && std::cmp_less(shared, prompt.size())) {
      unmask_turns(example.mask, format_.codec().encode_chat(lesson.prompt, lesson.variables).mask);
    }
    std::fill_n(example.mask.begin(), shared, 0);
    if (!example.mask.empty()) example.mask.front() = 0;
    return example;
  }

  PromptFormat format_;
};

class StoredExamples final : public ExampleSource {
 public:
  StoredExamples(ExampleReader reader, std::shared_ptr<const RowStore> rows)
      : reader_(std::move(reader)), rows_(std::move(rows)) {}

  [[nodiscard]] std::size_t size() const override { return rows_->size(); }

  [[nodiscard]] Example at(std::size_t index) const override {
    Example example = reader_.read(Row(rows_->json(index)));
    example.row = rows_->number(index);
    return example;
  }

 private:
  ExampleReader reader_;
  std::shared_ptr<const RowStore> rows_;
};

}  // namespace

LoadedExamples load_examples(const DataSource& source, const DataSettings& settings,
                             std::shared_ptr<const TextCodec> codec, std::size_t max_tokens) {
  ExampleReader reader(settings, std::move(codec));
  DataSettings reading = settings;
  reading.label_key = settings.completion_key;  // So a built-in task's label is its completion.
  CheckedRows checked = check_rows(source, reading, [&](const Row& row) { return reader.check(row, max_tokens); });
  return {.examples = std::make_shared<StoredExamples>(std::move(reader), std::move(checked.rows)),
          .warnings = std::move(checked.warnings),
          .summary = checked.summary};
}

}  // namespace troupe
