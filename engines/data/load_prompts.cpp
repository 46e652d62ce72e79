#include "engines/data/load_prompts.h"

#include <spdlog/fmt/fmt.h>

#include <mutex>
#include <utility>

#include "engines/data/chat_checks.h"
#include "engines/data/damaged_text.h"
#include "engines/data/prompt_format.h"
#include "engines/data/row.h"
#include "engines/data/row_checker.h"
#include "engines/data/row_identity.h"
#include "engines/data/stored_rows.h"
#include "engines/support/error.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = Row::Json;

class PromptReader {
 public:
  PromptReader(const DataSettings& settings, std::shared_ptr<const TextCodec> codec)
      : format_(settings, codec), codec_(std::move(codec)) {}

  [[nodiscard]] Prompt read(const Row& row) const {
    const Json given = format_.given_prompt(row);
    PromptFormat::MadePrompt made = format_.make(given, row);
    auto [original, columns] = split_fields(row);
    original["prompt"] = given;
    return {.text = std::move(made.text),
            .tokens = std::move(made.tokens),
            .label = row.text_of(format_.settings().label_key),
            .messages = made.messages.dump(),
            .columns = columns.empty() ? "" : columns.dump(),
            .original = original.dump(),
            .codec = codec_};
  }

  [[nodiscard]] RowInfo check(const Row& row, std::size_t max_tokens) const {
    const Json given = format_.given_prompt(row);
    const PromptFormat::MadePrompt made = format_.make(given, row);
    const std::size_t tokens = made.tokens.size();
    if (tokens == 0) throw InputError("the model has no tokens for this prompt; choose another model");
    if (tokens > max_tokens) {
      throw InputError(fmt::format("the prompt has {} tokens, over the limit of {}; shorten it", tokens, max_tokens));
    }
    const std::string label = row.text_of(format_.settings().label_key);
    check_latex_commands(label);
    check_not_rounded(label, "label");
    check_prefill(made.messages, label);
    return {.tokens = tokens,
            .identity = messages_identity(given, "user", format_.settings(), /*with_system_prompt=*/true) +
                        format_.variables_identity(row) + label};
  }

 private:
  /// The row's prompt and label, and its other fields. An object that holds the label among others stays with those.
  [[nodiscard]] std::pair<Json, Json> split_fields(const Row& row) const {
    const DataSettings& settings = format_.settings();
    const Json* prompt = settings.prompt_template ? nullptr : row.find(settings.prompt_key);
    const Json* label = row.find(settings.label_key);
    Json taken = Json::object();
    Json columns = Json::object();
    for (const auto& [name, value] : row.fields().get_ref<const Json::object_t&>()) {
      (&value == prompt || &value == label ? taken : columns)[name] = row.exact_fields()[name];
    }
    return {std::move(taken), std::move(columns)};
  }

  PromptFormat format_;
  std::shared_ptr<const TextCodec> codec_;
};

/// The start of a label, on one line.
std::string excerpt(const std::string& label) {
  constexpr std::size_t longest = 40;
  return Json(label.size() > longest ? repair_utf8(label.substr(0, longest)) + "..." : label).dump();
}

std::string required_label(const Row& row, const DataSettings& settings) {
  const std::string& key = settings.label_key;
  const std::string setting = settings.section + ".label_key";
  const Json& label = row.require(key, setting);
  if (label.is_null()) throw InputError("the label is null or empty; give the expected answer");
  if (label.is_structured()) {
    throw InputError(fmt::format("the label is an {}; reach into it with a dotted {}, such as {}.{}", label.type_name(),
                                 setting, key, label.is_object() && !label.empty() ? label.begin().key() : "0"));
  }
  return row.text_of(key);
}

}  // namespace

LoadedPrompts load_prompts(const DataSource& source, const DataSettings& settings,
                           std::shared_ptr<const TextCodec> codec, const PromptLimits& limits) {
  PromptReader reader(settings, std::move(codec));
  std::mutex reward_mutex;
  CheckedRows checked = check_rows(source, settings, [&](const Row& row) {
    RowInfo info = reader.check(row, limits.max_prompt_tokens);
    for (const std::string& column : limits.needed_columns) {
      if (row.fields().contains(column)) continue;
      throw InputError(
          fmt::format("no key '{}', which the reward or the environment reads; add it to the row's keys: {}", column,
                      row.key_list()));
    }
    if (!limits.label_problem) return info;
    const std::string label = required_label(row, settings);
    const std::scoped_lock lock(reward_mutex);
    if (const std::optional<std::string> problem = limits.label_problem(label)) {
      throw InputError(fmt::format("label {}: {}", excerpt(label), *problem));
    }
    return info;
  });
  return {
      .prompts = std::make_shared<StoredRows<PromptSource, PromptReader>>(std::move(reader), std::move(checked.rows)),
      .warnings = std::move(checked.warnings),
      .summary = checked.summary};
}

}  // namespace troupe
