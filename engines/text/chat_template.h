#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/text/jinja/template.h"

namespace troupe {

/// The keys under which a message may hold its reasoning. The first that is given counts.
inline constexpr std::array reasoning_keys{"reasoning_content", "thinking", "reasoning"};

struct TracedChat {
  std::string text;
  std::vector<TextSpan> generated;  ///< The template's `generation` blocks.
  std::vector<TextSpan> messages;   ///< What a loop printed for each message; empty if none did.
};

/// Renders chats as transformers' `apply_chat_template` does, except that a tool call is first converted to the form
/// that the template can print. Safe to share between threads.
class ChatTemplate {
 public:
  /// `origin` names the template in errors. `special_tokens` holds "bos_token" and the like. A source that cannot be
  /// parsed fails only in `render`, since a run on plain prompts never needs it.
  ChatTemplate(std::string origin, const std::string& source, std::map<std::string, std::string> special_tokens);

  /// `variables` is an object that adds to the template's variables or replaces them: `tools`, `enable_thinking`,
  /// `add_generation_prompt` (true unless given). Throws InputError.
  [[nodiscard]] std::string render(const nlohmann::ordered_json& messages,
                                   const nlohmann::ordered_json& variables) const;

  /// Renders, and says where each part of the text came from.
  [[nodiscard]] TracedChat trace(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& variables) const;

 private:
  /// Templates disagree on how a message with tool calls is written.
  struct CallForm {
    bool null_content = false;  ///< Otherwise a message without text has empty content.
    bool arguments_as_text = false;
  };

  void find_call_form();
  [[nodiscard]] jinja::Value prepare(const nlohmann::ordered_json& messages) const;
  [[nodiscard]] std::string run(const jinja::Value& messages, const nlohmann::ordered_json& variables,
                                jinja::Trace* trace) const;

  std::string origin_;
  std::map<std::string, std::string> special_tokens_;
  std::optional<jinja::Template> template_;
  std::string parse_error_;
  CallForm call_form_;
};

}  // namespace troupe
