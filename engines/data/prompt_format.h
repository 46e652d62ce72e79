#pragma once

#include <nlohmann/json.hpp>

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engines/data/data_settings.h"
#include "messages/tokens.h"

namespace troupe {

class Row;
class TextCodec;
namespace jinja {
class Template;
}

/// Makes prompts as the config's `data:` section asks, for every command and for episodes. Calls throw InputError.
class PromptFormat {
 public:
  using Json = nlohmann::ordered_json;

  struct MadePrompt {
    Json messages;
    std::string text;  ///< As the model sees it.
    std::vector<Token> tokens;
  };

  PromptFormat(DataSettings settings, std::shared_ptr<const TextCodec> codec);

  [[nodiscard]] const DataSettings& settings() const { return settings_; }
  [[nodiscard]] const TextCodec& codec() const { return *codec_; }

  /// The row's prompt as it is given: the field at `prompt_key`, or the filled prompt template.
  [[nodiscard]] Json given_prompt(const Row& row) const;

  /// Text or messages as the model sees them, with the system prompt, the tools and the variables of their row.
  [[nodiscard]] MadePrompt make(const Json& prompt, const Row& row) const;

  /// The same for the messages with which an environment replaces a prompt. `columns` is that prompt's Prompt::columns.
  [[nodiscard]] MadePrompt make_opening(const Json& prompt, const std::string& columns) const;

  /// The tokens that `make` gives, even for a chat that would be a bad row.
  [[nodiscard]] std::vector<Token> preview(const Json& prompt, const Row& row) const;

  /// `value` as checked messages, where text is one message from `role`. `name` names the value in errors.
  [[nodiscard]] Json messages(const Json& value, const char* role, std::string_view name, const Row& row) const;

  /// The row's own system prompt takes precedence over the config's.
  void add_system_prompt(Json& messages, const Row& row) const;

  /// The chat template's variables: the config's, overridden by the row's own, and the row's tools.
  [[nodiscard]] Json variables(const Row& row) const;

  /// What the variables add to DataSummary::checksum.
  [[nodiscard]] std::string variables_identity(const Row& row) const;

  /// Encodes with the tokenizer's special tokens, but adds no second BOS to a text that starts with one.
  [[nodiscard]] std::vector<Token> encode_plain(std::string_view text) const;

  /// Without a chat template, only the prompt's own text can tell the model of the row's tools.
  void check_plain_prompt(std::string_view text, const Row& row) const;

 private:
  [[nodiscard]] std::string fill_template(const Row& row) const;
  [[nodiscard]] const std::string* own_system_prompt(const Row& row) const;
  [[nodiscard]] MadePrompt encode(Json chat, const Json& variables) const;
  [[nodiscard]] MadePrompt encode_checked(Json chat, const Json& variables) const;

  DataSettings settings_;
  std::shared_ptr<const TextCodec> codec_;
  std::shared_ptr<const jinja::Template> prompt_template_;
  std::set<std::string> used_names_;  ///< Columns that the settings read, so their names imply nothing else.
  Json variables_;
};

/// Throws InputError if `source` cannot be a prompt template.
void check_prompt_template(const std::string& source);

/// The variables with which a prompt was rendered, from its Prompt::columns, for rendering later turns of its chat.
nlohmann::ordered_json chat_variables(const DataSettings& settings, const std::string& columns);

}  // namespace troupe
