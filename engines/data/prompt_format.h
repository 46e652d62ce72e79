#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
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

/// Reads a row's prompt and chats as the config's `data:` section asks. Calls throw InputError.
class PromptFormat {
 public:
  using Json = nlohmann::ordered_json;

  PromptFormat(DataSettings settings, std::shared_ptr<const TextCodec> codec);

  [[nodiscard]] const DataSettings& settings() const { return settings_; }
  [[nodiscard]] const TextCodec& codec() const { return *codec_; }

  /// What the model sees for text or messages. `columns` are those of the Prompt that they belong to.
  [[nodiscard]] std::string render(const Json& prompt, const std::string& columns = "") const;

  /// The same for what `prompt` and `variables` gave.
  [[nodiscard]] std::string render_checked(const Json& messages, const Json& variables) const;

  [[nodiscard]] std::vector<Token> encode(const std::string& rendered) const;

  /// The prompt as messages, after the prompt template and with the system prompt. Text is one user message.
  [[nodiscard]] Json prompt(const Row& row) const;

  /// `value` as checked messages, where text is one message from `role`. `name` says in errors what it is.
  [[nodiscard]] Json messages(const Json& value, const char* role, std::string_view name) const;

  void add_system_prompt(Json& messages) const;

  /// The chat template's variables: the config's, under the row's own, and the row's tools.
  [[nodiscard]] Json variables(const Row& row) const;

 private:
  [[nodiscard]] std::string fill_template(const Row& row) const;

  DataSettings settings_;
  std::shared_ptr<const TextCodec> codec_;
  std::shared_ptr<const jinja::Template> prompt_template_;
  std::shared_ptr<const Json> variables_;
};

/// Throws InputError if `source` cannot be a prompt template.
void check_prompt_template(const std::string& source);

/// The variables with which a prompt was rendered, from its Prompt::columns, for rendering later turns of its chat.
nlohmann::ordered_json chat_variables(const DataSettings& settings, const std::string& columns);

}  // namespace troupe
