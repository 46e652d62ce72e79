#include "engines/data/examples.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <utility>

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
    return {.tokens = tokens,
            .identity = lesson.prompt.dump() + lesson.rest.dump() + lesson.variables.dump(),
            .warnings = example_warnings(example.text, learns_to_stop)};
  }

 private:
  [[nodiscard]] Lesson lesson_of(const Row& row) const {
    const DataSettings& settings = format_.settings();
    const auto has = [&](const std::string& key) { return row.find(key) != nullptr && !row.find(key)->is_null(); };
    Lesson lesson;
    lesson.variables = format_.variables(row);
    lesson.plain = !settings.chat_template;
    if (has(settings.completion_key)) {
      const Json& completion = *row.find(settings.completion_key);
      lesson.prompt = format_.prompt(row);
      lesson.rest = format_.messages(completion.is_number() ? Json(row.text_of(settings.completion_key)) : completion,
                                     "assistant", "completion");
    } else if (has(settings.messages_key) || has("conversations")) {
      const Json& chat = *row.find(has(settings.messages_key) ? settings.messages_key : "conversations");
      lesson.rest = format_.messages(chat, "user", "chat");
      format_.add_system_prompt(lesson.rest);
    } else if (has("text") && row.find("text")->is_string()) {
      lesson.rest[0]["content"] = *row.find("text");
      lesson.plain = true;
    } else {
      throw InputError(
          fmt::format("no '{}', '{}' or 'text'; fill one in, or set data.messages_key or data.completion_key to one of "
                      "the row's keys: {}",
                      settings.messages_key, settings.completion_key, row.key_list()));
    }
    return lesson;
  }

  [[nodiscard]] Example encode(const Lesson& lesson) const {
    Example example;
    std::vector<Token> prompt;
    if (lesson.plain) {
      if (!lesson.prompt.empty()) {
        example.text = lesson.prompt[0]["content"].get<std::string>();
        prompt = format_.codec().encode(example.text, true);
      }
      example.text += lesson.rest[0]["content"].get_ref<const std::string&>();
      if (!example.text.ends_with(format_.codec().end_of_text())) example.text += format_.codec().end_of_text();
      example.tokens = format_.codec().encode(example.text, true);
      example.mask.assign(example.tokens.size(), 1);
    } else {
      if (!lesson.prompt.empty())
        prompt = format_.codec().encode(format_.codec().render_chat(lesson.prompt, lesson.variables), false);
      Json whole = lesson.prompt;
      whole.insert(whole.end(), lesson.rest.begin(), lesson.rest.end());
      MaskedChat chat = format_.codec().encode_chat(whole, lesson.variables);
      example = {.text = std::move(chat.text), .tokens = std::move(chat.tokens), .mask = std::move(chat.mask)};
    }
    // Tokens may merge across the prompt's end, so the completion starts where the two differ.
    const auto shared = std::ranges::mismatch(prompt, example.tokens).in1 - prompt.begin();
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
